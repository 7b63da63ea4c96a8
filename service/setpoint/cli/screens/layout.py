"""Paragraphs, tables and figures for a terminal. All text passes through here, and is made printable."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from typer import echo, style

from setpoint.cli.output import printable
from setpoint.console.figures import figure
from setpoint_schemas.times import format_duration, format_time

LABEL_WIDTH = 10
NARROWEST, WIDEST = 30, 140  # The columns that a paragraph may have.

Cell = str | float | None


def show(lines: Iterable[str]) -> None:
    echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)


def title(text: str) -> str:
    return style(_hanging(printable(text), 0), bold=True)


def labelled(label: str, text: str, colour: str | None = None) -> str:
    return style(f"{label:{LABEL_WIDTH}}", fg=colour, bold=True) + _hanging(printable(text), LABEL_WIDTH)


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[str]:
    """Yields an empty line and then the table, or nothing when there are no rows."""
    cells = [[printable(cell) if isinstance(cell, str) else figure(cell) for cell in row] for row in rows]
    if not cells:
        return
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    *before, _ = (width + 2 for width in widths)
    head, *body = (
        ("".join(map(str.ljust, row, before)) + _hanging(row[-1], sum(before))).rstrip() for row in (header, *cells)
    )
    yield from ("", style(head, dim=True), *body)


def _hanging(text: str, indent: int) -> str:
    """Wraps text that begins `indent` columns in, but only on a terminal, so that a pipe gets one line to grep."""
    if len(text) <= NARROWEST or not sys.stdout.isatty():
        return text
    room = min(shutil.get_terminal_size().columns, WIDEST) - indent
    if room < NARROWEST:  # The text gets lines of its own.
        return "\n  " + _hanging(text, 2) if indent > LABEL_WIDTH else text
    return ("\n" + " " * indent).join(textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=False))


def tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def age(then: float, now: float) -> str:
    return format_duration(max(0, round(now - then)))


def deadline(until: float, now: float) -> str:
    return format_time(until) + (f" (in {age(now, until)})" if until > now else "")
