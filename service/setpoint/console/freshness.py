"""Whether the stored state can be trusted to be current."""

from collections.abc import Sequence

from setpoint.storage.formats import Heartbeat
from setpoint_schemas.times import format_duration

SILENT_S = 15.0  # A worker saves each of its partitions every second, changed or not.
OVERDUE_S = 30.0


def warning(heartbeats: Sequence[Heartbeat | None], now: float) -> str | None:
    """Returns why the state is old, or None while workers save these partitions and decide on time."""
    known = [heartbeat for heartbeat in heartbeats if heartbeat is not None]
    if silent := sum(heartbeat is None or now - heartbeat.at > SILENT_S for heartbeat in heartbeats):
        what = "this state" if silent == len(heartbeats) else f"{silent} of the {len(heartbeats)} partitions"
        silences = [now - heartbeat.at for heartbeat in known if now - heartbeat.at > SILENT_S]
        lasting = f" for {format_duration(min(silences))}" if silences else ""
        return (
            f"No worker has saved {what}{lasting}, so what is shown is old and nothing in it is being decided."
            " Check that `setpoint serve` runs, and can reach Kafka and Redis; or that `setpoint run` runs."
        )
    if (overdue_s := max(heartbeat.at - heartbeat.next_due for heartbeat in known)) > OVERDUE_S:
        return (
            f"Decisions are {format_duration(overdue_s)} overdue: a worker is behind on its events, or cannot reach"
            " Kafka. Its /readyz and `setpoint doctor` say which."
        )
    return None
