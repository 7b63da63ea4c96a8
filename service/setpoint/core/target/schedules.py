"""The bounds in force, as schedules move them."""

from datetime import datetime
from math import floor, inf
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from setpoint_schemas.errors import refusal, shown
from setpoint_schemas.specs import DeploymentSpec, Schedule

_LONGEST_CLOCK_CHANGE_S = 7200
_CRON_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Bounds(Struct, frozen=True):
    """The minimum and maximum in force, whether a schedule set them, and when they may next change."""

    low: int
    high: int
    scheduled: bool = False
    until: float = inf


def bounds_at(spec: DeploymentSpec, now: float) -> Bounds:
    """The bounds at `now`. Where schedules overlap, the higher of each holds. The minimum never passes the maximum."""
    lows, highs, until = [], [], inf
    for schedule in spec.schedules:
        start, end = _present_or_next_run(schedule, now)
        until = min(until, end if start <= now else start)
        if start <= now and schedule.min_replicas is not None:
            lows.append(schedule.min_replicas)
        if start <= now and schedule.max_replicas is not None:
            highs.append(schedule.max_replicas)
    high = max(highs, default=spec.max_replicas)
    return Bounds(min(max(lows, default=spec.min_replicas), high), high, bool(lows or highs), until)


def check_schedule(schedule: Schedule, path: str) -> None:
    try:
        ZoneInfo(schedule.timezone)
    except (KeyError, ValueError, OSError):
        cause = f"unknown time zone {shown(schedule.timezone)}; use an IANA name such as Europe/Paris"
        raise refusal(f"{path}.timezone", cause) from None
    _check_cron(schedule.cron, schedule.timezone, f"{path}.cron")
    if schedule.end is not None:
        _check_cron(schedule.end, schedule.timezone, f"{path}.end")
        if _expression(schedule.end).split() == _expression(schedule.cron).split():
            raise refusal(f"{path}.end", "it is the same as `cron`, so the schedule would never end")


def _check_cron(cron: str, timezone: str, path: str) -> None:
    if len(_expression(cron).split()) != 5:
        raise refusal(path, f"expected five fields (minute hour day month weekday), got {shown(cron)}")
    try:
        never = _first_after(cron, timezone, 0) == inf
    except (CronSimError, ValueError) as error:
        raise refusal(path, f"{str(error).lower()} in {shown(cron)}") from None
    if never:
        raise refusal(path, f"{shown(cron)} never fires")


def _present_or_next_run(schedule: Schedule, now: float) -> tuple[float, float]:
    """The start and end of the first run that has not ended. Asking again at its end finds any that overlaps it."""
    if schedule.end is None:
        assert schedule.duration is not None
        start = _first_after(schedule.cron, schedule.timezone, now - schedule.duration)
        return start, start + schedule.duration
    # A start at the very time of an end counts as after it, so that runs which meet leave no gap.
    start = _first_after(schedule.cron, schedule.timezone, _last_until(schedule.end, schedule.timezone, now) - 1)
    return start, _first_after(schedule.end, schedule.timezone, max(start, now)) if start < inf else inf


def _first_after(cron: str, timezone: str, time: float) -> float:
    firings = CronSim(_expression(cron), datetime.fromtimestamp(floor(time), ZoneInfo(timezone)))
    # In the hour that the end of daylight saving repeats, the next firing by the wall clock may have passed.
    return next((unix_s for firing in firings if (unix_s := firing.timestamp()) > time), inf)


def _last_until(cron: str, timezone: str, time: float) -> float:
    """The last firing at or before `time`."""
    # In a repeated hour, a firing that is later by the wall clock may have passed, so the search starts beyond it.
    beyond = datetime.fromtimestamp(floor(time) + _LONGEST_CLOCK_CHANGE_S + 1, ZoneInfo(timezone))
    firings = CronSim(_expression(cron), beyond, reverse=True)
    return next((unix_s for firing in firings if (unix_s := firing.timestamp()) <= time), 0.0)


def _expression(cron: str) -> str:
    return _CRON_NICKNAMES.get(cron.strip().lower(), cron)
