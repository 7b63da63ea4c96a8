"""Detects the format of a trace from its content, in one pass, so that a trace may come from a pipe."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from setpoint.backtest.traces import access_log, cloudwatch, prometheus, recording
from setpoint.backtest.traces.delimited import possible_headers, read_delimited
from setpoint.backtest.traces.rows import Row, key, read_rows
from setpoint.backtest.traces.trace import ReadOptions, Trace, Traffic, to_trace
from setpoint_adapters.files.text import name_of, open_text
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

MAX_DOCUMENT_CHARS = 128 * 1024**2  # Of one line, or of JSON that is not in lines.

_TOO_LONG = f"is over the limit of {MAX_DOCUMENT_CHARS // 1024**2} MB"
_JSON = re.compile(r"\s*(\{|\[\s*([\[{\]]|$))")
_COMMENT = re.compile(r"\s*(#|//|$)")
_OPENING_LINES = 500  # A server may log this much before its first request.
_OTHER_FORMATS = {  # By their first bytes, of which those that are not UTF-8 read as surrogates.
    "PK\x03\x04": "a workbook or a zip archive",
    "PAR1": "Parquet",
    "%PDF": "a PDF",
    "BZh": "packed with bzip2",
    "\udcfd7zXZ": "packed with xz",
    "(\udcb5/\udcfd": "packed with zstd",
}


def read_trace(path: Path, options: ReadOptions) -> Trace:
    """Reads a trace in any format. Raises `Refused`, naming the file, the line and the cure."""
    with open_text(path) as file:
        try:
            return to_trace(Path(name_of(path)).name, _traffic(_lines(file), options))
        except Refused as error:
            raise Refused(f"{name_of(path)}: {error}") from None


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_DOCUMENT_CHARS + 1):
        if len(line) > MAX_DOCUMENT_CHARS:
            raise Refused(f"a line {_TOO_LONG}")
        yield "\n" if line.startswith("```") else line.strip("\ufeff\x1a")


def _traffic(lines: Iterator[str], options: ReadOptions) -> Traffic:
    head = list(islice(lines, _OPENING_LINES))
    skipped, first = next(((index, line) for index, line in enumerate(head) if not _COMMENT.match(line)), (0, ""))
    for mark, name in _OTHER_FORMATS.items():
        if first.startswith(mark):
            raise Refused(f"it is {name}; save the trace as CSV or JSON Lines, plain or gzip")
    if not _JSON.match(first):
        if access_log.is_access_log(head) and not possible_headers(head, options):
            return access_log.read_access_log(chain(head, lines), options)
        cloudwatch.refuse_other_output(head)
        return read_delimited(chain(head, lines), options)
    documents = _documents(first, skipped + 1, chain(head[skipped + 1 :], lines))
    if (opening := next(documents, None)) is None:
        raise Refused("it is an empty list")
    place, document = opening
    for server, replies in (("Prometheus", prometheus), ("CloudWatch", cloudwatch)):
        if replies.is_reply(document):
            if next(documents, None):
                raise Refused(f"it holds more than one reply from {server}; ask for the whole range in one query")
            traffic: Traffic = replies.read_reply(document, options)
            return traffic
    if recording.is_event(document):
        return recording.read_recording(chain([opening], documents), options)
    names = list(_object(place, document))
    return read_rows(names, _rows(chain([opening], documents), names), options, usually_point=True)


def _documents(first: str, number: int, lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """The JSON documents of a file: one on each line, the items of a list, or one spread over many lines."""
    if first.lstrip().startswith("{") and first.rstrip().endswith("}"):
        for line_number, line in enumerate(chain([first], lines), start=number):
            if not _COMMENT.match(line):
                yield f"line {line_number}", _parse(line.rstrip(), line_number)
        return
    parts, size = [first], len(first)
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_DOCUMENT_CHARS:
            raise Refused(f"as one JSON document it {_TOO_LONG}; write one object on each line")
    document = _parse("".join(parts), number)
    for index, item in enumerate(document if isinstance(document, list) else [document], start=1):
        yield f"item {index}", item


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise Refused(f"{place}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise Refused(f"line {first_line}: the JSON is nested too deeply, or has too long a number") from None


def _rows(documents: Iterator[tuple[str, Any]], names: list[str]) -> Iterator[Row]:
    for place, document in documents:
        fields = _object(place, document)
        try:
            yield place, [fields[name] for name in names]
        except KeyError:
            by_key = {key(name): value for name, value in fields.items()}
            yield place, [by_key.get(key(name)) for name in names]


def _object(place: str, document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise Refused(f'{place}: expected an object such as {{"time": ..., "count": ...}}, got {shown(document)}')
    return document
