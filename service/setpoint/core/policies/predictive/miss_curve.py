"""The share of requests that miss a limit at each load. At a load of 1, the mean request is at its limits."""

from math import expm1
from operator import mul

from msgspec import Struct, field

from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S

_TAIL_S = 2 * HOUR_S  # The tail follows the lengths of the requests, which change through the day.
_TAIL_MISSES = 100  # The tail is remembered for at least this many allowed misses, which measure it to a tenth.
_MOST_TAIL = 4  # Budgets. A reading that misses more is an overload, whose misses outlast its load.
_FIRST_TAIL = 0.3  # Budgets. The three first guesses put the safe load at about 0.6.
_FIRST_KNEE = 0.5
_FIRST_CLIFF = 0.3
_LEAST_CLIFF = 0.05  # So a load of 1.15 always looks ruinous, however well the loads below have gone.
_MOST_WEIGHT = 5.0  # Or one stall at a light load would forbid the heavier loads, which alone could correct it.
_LEAST_LOAD = 1e-3  # The powers of a lighter load could round to zero.
_MOST_LOAD = 3.0  # All requests miss long before this.


class MissCurve(Struct, array_like=True):
    """Requests miss in three ways, and each has a fixed shape and a learned weight.

    In the *tail*, a short answer meets another request's long prompt, which can happen at any load. At the *knee*,
    batches grow until ordinary requests are slow. At the *cliff*, the cache or the time runs out. Each miss is divided
    among the three by how likely each was to cause it, and a weight is its `misses` over its `exposures`.
    """

    misses: list[float] = field(default_factory=lambda: [0.0] * 3)
    exposures: list[float] = field(default_factory=lambda: [0.0] * 3)

    def shares(self, loads: list[float], allowed: float) -> list[float]:
        weights = self._weights(allowed)
        return [-expm1(-sum(map(mul, weights, _shapes(load)))) for load in loads]

    def record(self, load: float, requests: float, misses: float, allowed: float, elapsed_s: float) -> None:
        shapes = _shapes(load)
        tail, knee, cliff = map(mul, self._weights(allowed), shapes)
        hazard = tail + knee + cliff
        in_tail = min(misses, 1 + _MOST_TAIL * allowed * requests) * tail / hazard
        steep = (misses - in_tail) / (knee + cliff)
        exposed = requests * -expm1(-hazard) / hazard  # A request misses only once.
        day = DAY_S / (DAY_S + elapsed_s)
        kept = (1 / (1 + min(elapsed_s / _TAIL_S, allowed * requests / _TAIL_MISSES)), day, day)
        for way, count in enumerate((in_tail, steep * knee, steep * cliff)):
            self.misses[way] = self.misses[way] * kept[way] + count
            self.exposures[way] = self.exposures[way] * kept[way] + max(exposed * shapes[way], count / _MOST_WEIGHT)

    def rescale(self, load: float, factor: float) -> None:
        """Corrects the past, in which loads of about `load` were really `factor` times as high."""
        for way, (before, after) in enumerate(zip(_shapes(load), _shapes(load * factor), strict=True)):
            self.exposures[way] *= after / before

    def _weights(self, allowed: float) -> tuple[float, float, float]:
        """Each first guess counts for one miss."""
        tail, knee, cliff = (
            (misses + 1) / (exposure + 1 / first)
            for misses, exposure, first in zip(
                self.misses, self.exposures, (_FIRST_TAIL * allowed, _FIRST_KNEE, _FIRST_CLIFF), strict=True
            )
        )
        return tail, knee, max(_LEAST_CLIFF, cliff)


def _shapes(load: float) -> tuple[float, float, float]:
    """The powers were read from simulated fixed fleets, on four kinds of traffic and hardware."""
    load = min(max(load, _LEAST_LOAD), _MOST_LOAD)
    return load**0.5 + 8 * load**5, load**10, load**24
