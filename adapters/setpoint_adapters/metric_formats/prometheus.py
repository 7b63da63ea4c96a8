"""Prometheus's text format, and the records of prometheus-kafka-adapter."""

import codecs
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct
from prometheus_client.parser import text_string_to_metric_families

from setpoint_adapters.metric_formats.samples import MAX_LABELS, MAX_SOURCE_SERIES, Sample
from setpoint_schemas import Refused
from setpoint_schemas.codec import decode_json
from setpoint_schemas.convert import convert
from setpoint_schemas.errors import shown
from setpoint_schemas.values import Timestamp

MAX_LINE_BYTES = 4096
MAX_WANTED_BYTES = 512 * 1024

_PLAIN_LINE = re.compile(rb"([\w:]{1,200}+(?:\{[^{}]{0,400}+\})?) ([0-9]{1,20}+(?:\.[0-9]{1,20}+)?(?:e[+-][0-9]{2})?)")
_EXEMPLAR = re.compile(r' # \{[^{}]*+\}[^{}"]*+$')


class _Named(Struct):
    name: str


class _Record(Struct):
    name: str
    value: float
    timestamp: Timestamp
    labels: Annotated[dict[str, str], Meta(max_length=MAX_LABELS)] = {}


def read_page(page: bytes, names: frozenset[str]) -> list[Sample]:
    """The samples on a page that have one of `names`. Other lines are not parsed, so a fault in them does no harm."""
    found = _wanted_lines(names).finditer(b"\n" + page.removeprefix(codecs.BOM_UTF8))
    lines = [line[1].strip() for line in islice(found, MAX_SOURCE_SERIES + 1)]
    if len(lines) > MAX_SOURCE_SERIES:
        raise Refused(f"the mapping's metrics are over the limit of {MAX_SOURCE_SERIES} series")
    if sum(map(len, lines)) > MAX_WANTED_BYTES:
        raise Refused(f"the mapping's metrics are over the limit of {MAX_WANTED_BYTES >> 10} KB")
    return [_read_line(line) for line in lines]


@cache
def _wanted_lines(names: frozenset[str]) -> re.Pattern[bytes]:
    return re.compile(rb"\n[ \t]*+((?:%b)[{ \t].*)" % b"|".join(re.escape(name.encode()) for name in sorted(names)))


def _read_line(line: bytes) -> Sample:
    """Parsing labels is most of a scrape's cost, and they repeat from one scrape and one Pod to the next."""
    if plain := _PLAIN_LINE.fullmatch(line):
        with suppress(Refused):
            return Sample(*_parse_series(plain[1]), float(plain[2]))
    return _parse_line(line)


@lru_cache(maxsize=20_000)
def _parse_series(series: bytes) -> tuple[str, Mapping[str, str]]:
    sample = _parse_line(series + b" 0")
    return sample.name, sample.labels


def _parse_line(line: bytes) -> Sample:
    if len(line) > MAX_LINE_BYTES:
        raise Refused(f"a line has {len(line)} bytes, and the limit is {MAX_LINE_BYTES}")
    text = line.decode(errors="replace")
    try:
        (family,) = text_string_to_metric_families(_EXEMPLAR.sub("", text))
        (sample,) = family.samples
        return Sample(sample.name, sample.labels, float(sample.value))
    except (ValueError, IndexError, OverflowError):
        raise Refused(f"not in Prometheus's text format: {shown(text)}") from None


def read_record(data: bytes, names: Collection[str]) -> Iterator[Sample]:
    written = decode_json(data)
    if convert(written, _Named, ignore_unknown=True).name in names:
        if isinstance(value := written.get("value"), str):
            written["value"] = value.removeprefix("+")  # As in +Inf.
        record = convert(written, _Record, ignore_unknown=True)
        yield Sample(record.name, record.labels, record.value, record.timestamp)
