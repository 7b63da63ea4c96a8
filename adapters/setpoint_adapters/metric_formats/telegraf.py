"""The JSON of Telegraf's Kafka output."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from setpoint_adapters.metric_formats.samples import MAX_LABELS, Sample
from setpoint_schemas import Refused
from setpoint_schemas.codec import decode_json
from setpoint_schemas.convert import convert
from setpoint_schemas.errors import shown
from setpoint_schemas.values import Timestamp

_BOUND = re.compile(r"\+Inf|[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


class _Record(Struct):
    name: str
    fields: dict[str, Any]
    timestamp: Timestamp
    tags: Annotated[dict[str, str], Meta(max_length=MAX_LABELS)] = {}


def read_record(data: bytes, names: Collection[str]) -> Iterator[Sample]:
    try:
        written = decode_json(data)
    except Refused as error:
        raise Refused(f'{error}; Telegraf needs data_format = "json"') from None
    record = convert(written, _Record, ignore_unknown=True)
    for field, value in record.fields.items():
        name, labels = _series(record.name, field)
        if name in names:
            yield Sample(name, record.tags | labels, _number(name, value), record.timestamp)


def _series(measurement: str, field: str) -> tuple[str, dict[str, str]]:
    """The series of one field. A scraped metric gets its own name back, and any other is `measurement_field`."""
    if measurement == "prometheus":
        return field, {}
    if field in ("gauge", "counter", "value"):
        return measurement, {}
    if _BOUND.fullmatch(field):
        return f"{measurement}_bucket", {"le": field}
    return f"{measurement}_{field}", {}


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise Refused(f"{name}: expected a number, got {shown(value)}") from None
