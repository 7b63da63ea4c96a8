"""Times, as logs and spreadsheets write them."""

import re
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from setpoint.backtest.traces.column import Column, Read
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown
from setpoint_schemas.times import parse_time
from setpoint_schemas.values import MAX_UNIX_S

_ORDERS = {"day-first": "%d %m %Y", "month-first": "%m %d %Y"}
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_UNITS = {"seconds": 1.0, "milliseconds": 0.001}
_FORMATS = (*_ORDERS, *_UNITS, "spreadsheet")
_UNIX_TIMES = (946_684_800, 4_102_444_800)  # 2000 to 2100. Any other number probably counts something else.
_NUMBER = re.compile(r"\d+(?:[.,]\d*)?(?:e\+?\d+)?", re.IGNORECASE)
_SPELT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?P<date>\w+[-/., ]+\w+[-/., ]+\d+)"
    r"(?:(?:[t:_]|,?\s+(?:@\s+|at\s+)?)(?P<hour>\d\d?):(?P<rest>\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?P<half>[ap]m)?"
    r"\s*(?P<utc>z|utc|gmt)?\s*(?P<offset>[-+]\d\d(?::?\d\d)?)?(?:\s+utc)?)?"
)
_NOT_A_TIME = "is not a time such as 2026-01-31 08:00:00; for another spelling, give --time-format '%y%m%d %H%M'"


def time_column(time_format: str | None, timezone: str) -> Column:
    """Unix seconds. `timezone` is for the times that name none."""
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise Refused(f"--timezone: expected a name such as Europe/Paris, got {shown(timezone)}") from None
    if time_format is None or time_format in _ORDERS:
        orders: dict[str, Read] = {name: partial(_spelt, name, zone) for name in _ORDERS if time_format in (None, name)}
        return Column(orders, "--time-format", partial(_iso, zone))
    if time_format not in _FORMATS and "%" not in time_format:
        raise Refused(f"--time-format: expected {', '.join(_FORMATS)} or a strptime pattern, got {shown(time_format)}")
    return Column({time_format: partial(_as_told, time_format, zone)}, "--time-format", lambda cell: None)


def _iso(zone: tzinfo, cell: object) -> float | None:
    try:
        return _unix(datetime.fromisoformat(cell), zone) if isinstance(cell, str) and cell[4:5] == "-" else None
    except ValueError:
        return None


def _spelt(order: str, zone: tzinfo, cell: object) -> float:
    text = str(cell).strip().lower()
    if _NUMBER.fullmatch(text):
        return _unix_number(text)
    if len(text) > 64 or not (match := _SPELT.fullmatch(text)):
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
    for pattern in (_ORDERS[order], *_CLEAR_DATES):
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


def _as_told(time_format: str, zone: tzinfo, cell: object) -> float:
    text = str(cell).strip()
    try:
        if time_format not in _FORMATS:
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
