"""The formats of foreign topics of metrics, under limits that they share."""

from collections.abc import Collection
from itertools import islice

from setpoint_adapters.metric_formats import otlp, prometheus, telegraf
from setpoint_adapters.metric_formats.samples import Sample
from setpoint_schemas import Refused

MAX_RECORD_BYTES = 4 * 1024 * 1024  # Compression lets a record pass the broker's own limit.
MAX_RECORD_SAMPLES = 20_000

_READERS = {"otlp": otlp.read_record, "telegraf": telegraf.read_record, "prometheus": prometheus.read_record}


def read_samples(format_: str, data: bytes, names: Collection[str]) -> list[Sample]:
    """The samples in one record that have one of `names`. Raises `Refused`."""
    if len(data) > MAX_RECORD_BYTES:
        raise Refused(f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MB")
    samples = list(islice(_READERS[format_](data, names), MAX_RECORD_SAMPLES + 1))
    if len(samples) > MAX_RECORD_SAMPLES:
        raise Refused(f"the record is over the limit of {MAX_RECORD_SAMPLES} samples of the mapping's metrics")
    return samples
