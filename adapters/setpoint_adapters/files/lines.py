"""JSON Lines, in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

from setpoint_adapters.files.text import name_of, open_text
from setpoint_schemas import Refused
from setpoint_schemas.values import MAX_EVENT_BYTES

_BLANK = " \t\r\n\ufeff\x1a\x00"  # Files that were joined carry byte-order marks in their middle.


def read_lines(path: Path | str) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, by number. One that is too long for an event is cut, and is still too long."""
    with open_text(path) as file:
        number, first = 0, None
        while line := file.readline(MAX_EVENT_BYTES + 2):
            number += 1
            rest = line
            while len(rest) > MAX_EVENT_BYTES and not rest.endswith("\n"):
                rest = file.readline(MAX_EVENT_BYTES + 2)
            if rest is line:
                line = line.strip(_BLANK)
            if cause := _other_layout(first, line):
                raise Refused(f"{name_of(path)}: line {number}: {cause}")
            if line:
                first = line if first is None else ""
                yield number, line.encode(errors="surrogateescape")


def _other_layout(first: str | None, line: str) -> str | None:
    """An explanation, if the file is JSON but not JSON Lines.

    `first` is the file's first line. It is None while that line is read, and empty past the second.
    """
    if first is None and line == "[":
        return "this is a JSON array, not one event on each line; convert it with: jq -c '.[]'"
    if first == "{" and line.startswith('"'):
        return "this JSON is indented, not one event on each line; convert it with: jq -c ."
    return None
