"""Parsers for columns of times and of numbers, whose cells may be ambiguous, such as 01/02/2026 or 1.234."""

import re
from array import array
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache, partial
from math import isnan, nan
from unicodedata import normalize
from zoneinfo import ZoneInfo

import numpy as np

from setpoint.backtest.traces.trace import MAX_REQUESTS, Floats
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown
from setpoint_schemas.times import parse_time
from setpoint_schemas.values import MAX_UNIX_S

Read = Callable[[object], float]

_DATE_ORDERS = {"day-first": "%d %m %Y", "month-first": "%m %d %Y"}
_UNAMBIGUOUS_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_UNITS = {"seconds": 1.0, "milliseconds": 0.001}
_TIME_FORMATS = (*_DATE_ORDERS, *_UNITS, "spreadsheet")
_UNIX_TIMES = (946_684_800, 4_102_444_800)  # 2000 to 2100. Any other number probably counts something else.
_NUMERIC_TIME = re.compile(r"\d+(?:[.,]\d*)?(?:e\+?\d+)?", re.IGNORECASE)
_WRITTEN_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?P<date>\w+[-/., ]+\w+[-/., ]+\d+)"
    r"(?:(?:[t:_]|,?\s+(?:@\s+|at\s+)?)(?P<hour>\d\d?):(?P<rest>\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?P<half>[ap]m)?"
    r"\s*(?P<utc>z|utc|gmt)?\s*(?P<offset>[-+]\d\d(?::?\d\d)?)?(?:\s+utc)?)?"
)
_NOT_A_TIME = "is not a time such as 2026-01-31 08:00:00; for another spelling, give --time-format '%y%m%d %H%M'"

_MISSING = {"", "nan", "null", "none"}
_SPACES = " '\u2019"
_DECIMAL_MARKS = {"point": (".", ","), "comma": (",", ".")}  # Before the fraction, and between thousands.
_NUMBER_PATTERNS = {
    name: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{point}](\d*))?(e[-+]?\d{{1,3}})?")
    for name, (point, group) in _DECIMAL_MARKS.items()
}
_NOT_A_NUMBER = f"is not a number from 0 to {MAX_REQUESTS:.0e}"


class Column:
    """A column parsed under every convention that no cell has ruled out. If those disagree, the user must choose."""

    def __init__(
        self, conventions: dict[str, Read], option: str, unambiguous: Callable[[object], float | None]
    ) -> None:
        """`unambiguous` is a fast parser for the cells on which all conventions agree."""
        self._conventions = {name: (read, array("d")) for name, read in conventions.items()}
        self._option, self._unambiguous = option, unambiguous
        self._first_ambiguous: tuple[str, object] | None = None  # The first cell that the conventions read differently.
        self._ruled_out = ""

    def add(self, place: str, cell: object) -> None:
        if (value := self._unambiguous(cell)) is not None:
            for _, values in self._conventions.values():
                values.append(value)
            return
        causes = {}
        for name, (read, values) in self._conventions.items():
            try:
                values.append(read(cell))
            except Refused as cause:
                causes[name] = cause
        if len(causes) == len(self._conventions):
            raise Refused(f"{place}: {shown(cell)} {next(iter(causes.values()))}{self._ruled_out}")
        for name in causes:
            del self._conventions[name]
            self._ruled_out = f" (going by {shown(cell)} at {place}, the file is not {self._option} {name})"
        if self._first_ambiguous is None and len({values[-1] for _, values in self._conventions.values()}) > 1:
            self._first_ambiguous = place, cell

    @property
    def ambiguous_cell(self) -> object:
        return self._first_ambiguous[1] if self._first_ambiguous and len(self._conventions) > 1 else None

    def choose(self, convention: str) -> None:
        self._conventions = {convention: self._conventions[convention]}

    def values(self) -> Floats:
        if self._first_ambiguous and len(self._conventions) > 1:
            place, cell = self._first_ambiguous
            choices = " or ".join(f"{self._option} {name}" for name in self._conventions)
            raise Refused(f"{place}: {shown(cell)} can be read in two ways, and no row settles it; give {choices}")
        return np.frombuffer(next(iter(self._conventions.values()))[1])


def time_column(time_format: str | None, timezone: str) -> Column:
    """A column of times, read as Unix seconds. `timezone` is for the times that name none."""
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise Refused(f"--timezone: expected a name such as Europe/Paris, got {shown(timezone)}") from None
    if time_format is None or time_format in _DATE_ORDERS:
        orders: dict[str, Read] = {
            name: partial(_parse_time, name, zone) for name in _DATE_ORDERS if time_format in (None, name)
        }
        return Column(orders, "--time-format", partial(_iso, zone))
    if time_format not in _TIME_FORMATS and "%" not in time_format:
        raise Refused(
            f"--time-format: expected {', '.join(_TIME_FORMATS)} or a strptime pattern, got {shown(time_format)}"
        )
    return Column({time_format: partial(_parse_time_as, time_format, zone)}, "--time-format", lambda cell: None)


def _iso(zone: tzinfo, cell: object) -> float | None:
    try:
        return _unix(datetime.fromisoformat(cell), zone) if isinstance(cell, str) and cell[4:5] == "-" else None
    except ValueError:
        return None


def _parse_time(order: str, zone: tzinfo, cell: object) -> float:
    text = str(cell).strip().lower()
    if _NUMERIC_TIME.fullmatch(text):
        return _unix_number(text)
    if len(text) > 64 or not (match := _WRITTEN_TIME.fullmatch(text)):
        raise Refused(_NOT_A_TIME)
    hour = int(match["hour"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    offset = match["offset"] or ("Z" if match["utc"] else "")
    try:
        clock = f"{hour:02}:{match['rest'] or '00'}{offset}"
        return _unix(datetime.fromisoformat(f"{_date(match['date'], order)}T{clock}"), zone)
    except ValueError:
        raise Refused(_NOT_A_TIME) from None


@lru_cache(maxsize=256)
def _date(written: str, order: str) -> str:
    words = " ".join(re.split(r"[-/., ]+", written))
    for pattern in (_DATE_ORDERS[order], *_UNAMBIGUOUS_DATES):
        try:
            return datetime.strptime(words, pattern).date().isoformat()  # noqa: DTZ007
        except ValueError:
            continue
    return ""


def _unix_number(text: str) -> float:
    try:
        seconds = parse_time(float(text.replace(",", ".")))
    except Refused:
        seconds = 0.0
    if not _UNIX_TIMES[0] <= seconds < _UNIX_TIMES[1]:
        raise Refused(
            "is no Unix time of this century; say what it counts, with --time-format seconds, milliseconds or "
            "spreadsheet (days since 1900), or give a strptime pattern"
        )
    return seconds


def _parse_time_as(time_format: str, zone: tzinfo, cell: object) -> float:
    text = str(cell).strip()
    try:
        if time_format not in _TIME_FORMATS:
            return _unix(datetime.strptime(text, time_format), zone)  # noqa: DTZ007
        number = float(text.replace(",", "."))
        if time_format in _UNITS:
            return _in_range(number * _UNITS[time_format])
        return _unix(datetime(1899, 12, 30, tzinfo=zone) + timedelta(seconds=round(number * 86_400, 2)), zone)
    except (ValueError, OverflowError, re.error):
        raise Refused(f"is not a time in the format {shown(time_format)}") from None


def _unix(moment: datetime, zone: tzinfo) -> float:
    return _in_range((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp())


def _in_range(seconds: float) -> float:
    if not 0 <= seconds < MAX_UNIX_S:
        raise ValueError(seconds)
    return seconds


def number_column(decimal: str | None) -> Column:
    """A column of counts or rates. A missing value is read as NaN."""
    return Column(
        {name: partial(_parse_number, name) for name in _DECIMAL_MARKS if decimal in (None, name)},
        "--decimal",
        _unambiguous_number,
    )


def _unambiguous_number(cell: object) -> float | None:
    if cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING):
        return nan
    if isinstance(cell, str) and cell.isascii() and cell.isdigit() and len(cell) < 12:
        return float(cell)
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return float(cell) if 0 <= cell <= MAX_REQUESTS or (isinstance(cell, float) and isnan(cell)) else None
    return None


def _parse_number(decimal: str, cell: object) -> float:
    match = (
        _NUMBER_PATTERNS[decimal].fullmatch(normalize("NFKC", cell).strip().lower()) if isinstance(cell, str) else None
    )
    if match is None or not (match[1] or match[2]):
        raise Refused(_NOT_A_NUMBER)
    whole = re.sub(r"\D", "", match[1])
    if (value := float(f"{whole}.{match[2] or 0}{match[3] or ''}")) > MAX_REQUESTS:
        raise Refused(_NOT_A_NUMBER)
    return value
