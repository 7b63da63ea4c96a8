"""Trouble in the workers that no condition shows. The times are those of the alerts on the same trouble."""

from collections.abc import Iterator, Sequence

from setpoint.storage.formats import INCIDENT_MEMORY_S, Heartbeat
from setpoint_schemas.times import format_duration

REJECTING_WITHIN_S = 300.0
REJECTING_FOR_S = 600.0  # One bad event, or a short burst of them, needs no attention.


def describe_incidents(heartbeats: Sequence[Heartbeat | None], now: float) -> Iterator[str]:
    incidents = [heartbeat.incidents for heartbeat in heartbeats if heartbeat is not None]
    if faults := [each.faulted_at for each in incidents if now - each.faulted_at <= INCIDENT_MEMORY_S]:
        age = format_duration(max(0, round(now - max(faults))))
        yield f"A worker met a fault in Setpoint {age} ago. Report it with the traceback from the worker's log."
    rejecting = [each for each in incidents if now - each.rejected_at <= INCIDENT_MEMORY_S]
    if any(now - each.rejected_at <= REJECTING_WITHIN_S for each in rejecting):
        lasted_s = now - min(each.rejecting_since for each in rejecting)
        if lasted_s >= REJECTING_FOR_S:
            yield (
                f"Events have been rejected for {format_duration(round(lasted_s))}."
                " The worker's log and the rejected topic give the reasons."
            )
