"""The bounds in force, as schedules move them."""

from datetime import datetime
from math import floor, inf
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from setpoint_schemas.errors import refusal, shown
from setpoint_schemas.specs import DeploymentSpec, Schedule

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
        # The first start that could still be running. Asking again at its end finds any that overlaps it.
        start = _first_start_after(schedule, now - schedule.duration)
        until = min(until, start + schedule.duration if start <= now else start)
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
    if len(_expression(schedule).split()) != 5:
        raise refusal(
            f"{path}.cron", f"expected five fields (minute hour day month weekday), got {shown(schedule.cron)}"
        )
    try:
        never = _first_start_after(schedule, 0) == inf
    except (CronSimError, ValueError) as error:
        raise refusal(f"{path}.cron", f"{str(error).lower()} in {shown(schedule.cron)}") from None
    if never:
        raise refusal(f"{path}.cron", f"{shown(schedule.cron)} never fires")


def _first_start_after(schedule: Schedule, time: float) -> float:
    starts = CronSim(_expression(schedule), datetime.fromtimestamp(floor(time), ZoneInfo(schedule.timezone)))
    # In the hour that the end of daylight saving repeats, the next start by the wall clock may have passed.
    return next((unix_s for start in starts if (unix_s := start.timestamp()) > time), inf)


def _expression(schedule: Schedule) -> str:
    return _CRON_NICKNAMES.get(schedule.cron.strip().lower(), schedule.cron)
