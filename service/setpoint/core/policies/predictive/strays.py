"""How far the demand strays from what was provided for it one start-up time before."""

from math import exp, log

from msgspec import Struct, field

from setpoint.core.policies.predictive.learning import DAY_S, ewma

RATIO = 1.1  # From one stray to the next, and from one load that may be planned to the next.
REACH = 12  # Strays are told apart up to this many steps, which is three times either way.
_PAST_PEAK = 1.15  # A record is often broken by a little. The peak is of single readings, so it is high already.
_MOST_ORDERS = 360  # An hour of decisions.
_FIRST_STRAYS = [exp(-((step / 2) ** 2) / 2) / 5 for step in range(-REACH, REACH + 1)]  # Two steps either way.
_SURGE_SHARE = 0.003  # Of the requests. A strict objective so keeps spares for a surge before it has seen one.
_SURGE_STEPS = range(2, 9)  # From 1.2 to 2.1 times.


class Provision(Struct, array_like=True):
    """`stray` is the demand over the least that was provided for in the last start-up time. That much is ready now."""

    orders: list[float] = []
    demand: float = 0.0
    stray: float | None = None

    def observe(self, demand: float, memory_s: float, elapsed_s: float, *, behind: bool) -> None:
        """The requests that a backlog delays belong to the stray that made it."""
        self.demand = ewma(self.demand or demand, demand, elapsed_s, memory_s)
        stray = self.demand / least if (least := min(self.orders, default=0.0)) else None
        self.stray = max(stray, self.stray) if behind and stray and self.stray and stray > 1 else stray

    def order(self, demand: float, decisions: float) -> None:
        """Notes the demand that is provided for. Its replicas are ready after that many decisions."""
        self.orders = [*self.orders[-1 - min(_MOST_ORDERS, int(decisions)) :], demand]


class Strays(Struct, array_like=True):
    """About a day's requests, counted by their stray."""

    counts: list[float] = field(default_factory=lambda: [0.0] * (2 * REACH + 1))

    def record(self, stray: float, requests: float) -> None:
        _add(self.counts, REACH + log(stray, RATIO), requests)

    def forget(self, elapsed_s: float) -> None:
        self.counts = [count * DAY_S / (DAY_S + elapsed_s) for count in self.counts]

    def expected(self, to_peak: float, doubt: float) -> list[float]:
        """The share of requests to expect at each stray. A first guess counts for `doubt` requests.

        `to_peak` is the highest demand yet seen, over the present one. No stray that was seen is expected far past it.
        Otherwise a lasting rise would be provided for twice: once as the demand, and again as a surprise.
        """
        counts = [doubt * share for share in _FIRST_STRAYS]
        furthest = REACH + log(_PAST_PEAK * max(1.0, to_peak), RATIO)
        for step, count in enumerate(self.counts):
            _add(counts, min(step, furthest), count)
        for step in _SURGE_STEPS:
            counts[REACH + step] += _SURGE_SHARE * sum(self.counts) / len(_SURGE_STEPS)
        total = sum(counts)
        return [count / total for count in counts]


def _add(counts: list[float], place: float, amount: float) -> None:
    """Divides an amount between the two entries around a place."""
    place = min(max(place, 0.0), len(counts) - 1.001)
    counts[int(place)] += amount * (1 - place % 1)
    counts[int(place) + 1] += amount * (place % 1)
