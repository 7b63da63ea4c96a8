"""Whether the stored state can be trusted to be current."""

from collections.abc import Sequence

from setpoint.worker.formats import Pulse
from setpoint_schemas.times import format_duration

SILENT_S = 15.0  # A worker saves each of its partitions every second, changed or not.
OVERDUE_S = 30.0


def warning(pulses: Sequence[Pulse | None], now: float) -> str | None:
    """None while workers are saving these partitions, and deciding on time."""
    known = [pulse for pulse in pulses if pulse is not None]
    if silent := sum(pulse is None or now - pulse.at > SILENT_S for pulse in pulses):
        what = "this state" if silent == len(pulses) else f"{silent} of the {len(pulses)} partitions"
        silences = [now - pulse.at for pulse in known if now - pulse.at > SILENT_S]
        lasting = f" for {format_duration(min(silences))}" if silences else ""
        return (
            f"No worker has saved {what}{lasting}, so what is shown is old and nothing in it is being decided."
            " Check that `setpoint serve` runs, and can reach Kafka and Redis."
        )
    if (overdue_s := max(pulse.at - pulse.next_due for pulse in known)) > OVERDUE_S:
        return (
            f"Decisions are {format_duration(overdue_s)} overdue: a worker is behind on its events, or cannot reach"
            " Kafka. Its /readyz and `setpoint doctor` say which."
        )
    return None
