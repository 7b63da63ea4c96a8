"""CSV and its relatives: finds the separator, and the table among titles, comments and totals."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from setpoint.backtest.traces.rows import Row, key, read_rows, time_columns
from setpoint.backtest.traces.trace import ReadOptions, Traffic
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

_HEADER_WITHIN = 50
_SEPARATORS = "\t;|,"  # Commas come last, since they also turn up within dates and numbers.
_TIME_LIKE = re.compile(r"\d")
_BARE_TIME = re.compile(r"\d[\d\s:./+TZ-]*")


def read_delimited(lines: Iterator[str], options: ReadOptions) -> Traffic:
    head = list(islice(lines, _HEADER_WITHIN))
    separator, skipped, names = _layout(head, options)
    rows = _rows(chain(head[skipped:], lines), separator, skipped, names)
    return read_rows(names, rows, options, usually_point=separator == ",")  # Decimal commas bring another separator.


def possible_headers(head: list[str], options: ReadOptions) -> list[tuple[str, int, list[str]]]:
    """The lines that name a column of times, each as its separator, its number and its names."""
    return [
        (separator, number, names)
        for separator, table in _tables(head).items()
        for index, (number, names) in enumerate(table)
        if _is_header(names, [cells for _, cells in table[index + 1 : index + 3]], options)
    ]


def _tables(head: list[str]) -> dict[str, list[tuple[int, list[str]]]]:
    return {separator: _nonblank_rows(head[:_HEADER_WITHIN], separator) for separator in _SEPARATORS}


def _layout(head: list[str], options: ReadOptions) -> tuple[str, int, list[str]]:
    """The separator, the number of lines before the rows, and the columns' names."""
    if headers := possible_headers(head, options):
        return min(headers, key=_header_rank)
    separator, table = max(_tables(head).items(), key=lambda each: sum(len(cells) > 1 for _, cells in each[1]))
    if not table:
        raise Refused("it is empty")
    number, widest = max(table, key=lambda row: len(row[1]))
    if number == table[0][0] and _BARE_TIME.fullmatch(widest[0]):
        unnamed = [str(column) for column in range(2, len(widest) + 1)]
        return separator, number - 1, ["time", *(["value"] if len(widest) == 2 else unnamed)]
    if len(widest) == 1 and " " in widest[0] and options.time_column is None:
        raise Refused(
            f"line {number}: {shown(widest[0])} is read as one column; "
            "put commas, semicolons, tabs or bars between columns, or name this one with --time-column"
        )
    return separator, number, [widest[0] or "time", *widest[1:]]  # A data frame's index has no name.


def _header_rank(header: tuple[str, int, list[str]]) -> tuple[bool, int, int, bool]:
    """A sort key for possible headers: the first and widest, but not a line of details such as "Date,2026-01-31"."""
    separator, number, names = header
    return any(name[:1].isdigit() for name in names), number, -len(names), separator != ","


def _is_header(names: list[str], below: list[list[str]], options: ReadOptions) -> bool:
    """Whether a time follows under a time column's name. A row of units may lie between the two."""
    columns = time_columns(names, options)
    return bool(columns) and any(_TIME_LIKE.search("".join(cells[columns[0] : columns[0] + 1])) for cells in below)


def _nonblank_rows(head: list[str], separator: str) -> list[tuple[int, list[str]]]:
    table = []
    for number, line in enumerate(head, start=1):
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            if not _is_blank_or_comment(cells):
                table.append((number, cells))
    return table


def _rows(lines: Iterable[str], separator: str, skipped: int, names: list[str]) -> Iterator[Row]:
    # Strict, because a stray quote would otherwise swallow the rows after it.
    reader = csv.reader(
        (line.strip(" \n") + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    width, next_line = len(names), skipped + 1
    try:
        for written in reader:
            place, next_line = f"line {next_line}", skipped + reader.line_num + 1
            cells = [cell.strip() for cell in written]
            if not cells or (
                not cells[0][:1].isdigit() and (_is_blank_or_comment(cells) or _is_total(cells) or cells == names)
            ):
                continue
            if any(cells[width:]):
                cause = f"it has more than {width} cells; a value that holds {separator!r} needs quotes"
                raise Refused(f"{place}: {cause}")
            yield place, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise Refused(f"line {next_line}: not valid CSV, perhaps for a stray quote: {error}") from None


def _is_blank_or_comment(cells: list[str]) -> bool:
    return not any(cells) or (cells[0].startswith(("# ", "```")) and not any(cells[1:]))


def _is_total(cells: list[str]) -> bool:
    return key(next(cell for cell in cells if cell)) in ("total", "totals", "grandtotal", "sum")
