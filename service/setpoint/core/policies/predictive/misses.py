"""The requests that missed a limit: as counted, or else as the other figures suggest. Not reported is not zero."""

from msgspec import Struct

from setpoint.core.metrics.reading import Reading
from setpoint_schemas.policies import PredictiveSpec


class Misses(Struct, frozen=True, gc=False, array_like=True):
    """The requests a second of one reading."""

    rate: float = 0.0
    late_rate: float = 0.0
    slow_rate: float = 0.0
    preventable: bool = False  # Whether more replicas could have been had, and might have helped.


def miss_rates(spec: PredictiveSpec, reading: Reading, rate: float, backlog: float) -> tuple[float, float]:
    """Returns the late and the slow requests a second."""
    late_rate, slow_rate = reading.late_rate, reading.counter_rates.get("slow") if spec.max_tpot else 0.0
    if late_rate is None:
        late_rate = rate if backlog else rate * _share_beyond(spec.max_ttft, reading.ttft_s)
    if slow_rate is None:
        slow_rate = rate * _share_beyond(spec.max_tpot, reading.tpot_s)
    return late_rate, slow_rate


def _share_beyond(limit_s: float | None, mean_s: float | None) -> float:
    """A guess at the tail: half miss when the mean is at the limit, and one in sixteen when it is at half of that."""
    return min(1.0, min(2.0, mean_s / limit_s) ** 3 / 2) if limit_s and mean_s else 0.0
