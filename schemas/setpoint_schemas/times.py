"""Times and durations, as people write them."""

import re
from datetime import UTC, datetime

from setpoint_schemas.errors import Refused
from setpoint_schemas.json_values import native
from setpoint_schemas.values import MAX_UNIX_S

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,9})?|\.\d{1,9})\s*(ms|s|m|h|d)\s*")


def parse_duration(written: object) -> float:
    """Seconds, from a number or from text such as `500ms` or `1h30m`."""
    if (number := parse_number(written)) is not None:
        return number
    text = written.strip() if isinstance(written, str) and len(written) <= 64 else ""
    if not text or _PART.sub("", text):
        raise Refused("expected a number of seconds, or a duration such as 500ms, 30s, 5m or 1h30m")
    return sum(float(amount) * _UNIT_S[unit] for amount, unit in _PART.findall(text))


def parse_time(written: object) -> float:
    """Unix seconds, from RFC 3339 or from Unix time in seconds, milliseconds, microseconds or nanoseconds."""
    if (number := parse_number(written)) is not None:
        for per_second in (1, 1e3, 1e6, 1e9):
            if 0 <= number <= MAX_UNIX_S * per_second:
                return number / per_second
    try:
        moment = written if isinstance(written, datetime) else datetime.fromisoformat(str(written).strip().upper())
    except ValueError:
        raise Refused("expected Unix seconds, or RFC 3339 such as 2026-01-31T08:00:00Z") from None
    if moment.tzinfo is None:
        raise Refused("the time has no zone: end it with Z or an offset such as +01:00")
    return moment.timestamp()


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, such as `1h30m`."""
    if seconds < 10:
        return f"{round(seconds, 2):g}s"
    whole = round(seconds)
    parts = [(whole // 86_400, "d"), (whole // 3600 % 24, "h"), (whole // 60 % 60, "m"), (whole % 60, "s")]
    first = next(index for index, (amount, _) in enumerate(parts) if amount)
    return "".join(f"{amount}{unit}" for amount, unit in parts[first : first + 2] if amount)


def format_time(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_number(written: object) -> float | None:
    written = native(written)
    if isinstance(written, bool) or not isinstance(written, int | float | str):
        return None
    try:
        return float(written)
    except (ValueError, OverflowError):
        return None
