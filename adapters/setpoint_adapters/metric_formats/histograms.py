"""Counts the observations of a histogram that are over a limit."""

import math
from bisect import bisect_left
from collections import defaultdict

from setpoint_adapters.metric_formats.samples import SamplesByName, select, terms
from setpoint_schemas import Refused

_RECENT_OBSERVATIONS = 1000  # Enough to hold some of a tail of one in a hundred.


class TailCounter:
    """Counts one histogram's observations over a limit, from one report to the next.

    Where the limit is no bucket's bound, the count is an estimate, and `approximation` says so.
    """

    def __init__(self) -> None:
        self.approximation: str | None = None
        self._recent_over_low = self._recent_over_high = 0.0

    def count(self, histogram: str | None, rises: SamplesByName, limit: float | None) -> float | None:
        """How many of the new observations are over the limit. None means that this cannot be told."""
        self.approximation = None
        if histogram is None or limit is None:
            return None
        at_most = _buckets(histogram, rises)
        total = at_most.pop(math.inf, None) or select(histogram, rises, "_count") or 0.0
        if not at_most:
            return None
        bounds = sorted(at_most)
        index = bisect_left(bounds, limit)
        low, high = bounds[max(index - 1, 0)], bounds[min(index, len(bounds) - 1)]
        over_low, over_high = (max(total - at_most[bound], 0.0) for bound in (low, high))
        if high == limit:
            return over_high
        nearest = f"{low:g}s" if low == high else f"{low:g}s and {high:g}s"
        self.approximation = f"{terms(histogram)[0].names[0]} has no bucket at {limit:g}s, only at {nearest}"
        if low == high:
            return over_high
        kept = math.exp(-total / _RECENT_OBSERVATIONS)
        self._recent_over_low = kept * self._recent_over_low + over_low
        self._recent_over_high = kept * self._recent_over_high + over_high
        return over_high + max(over_low - over_high, 0.0) * self._share_over((high - limit) / (high - low))

    def _share_over(self, width_over: float) -> float:
        """The share of the limit's own bucket that is over the limit, given the share of its width that is.

        A latency's tail thins out about exponentially. Taking the bucket for evenly filled would count far too many.
        """
        thinning = (self._recent_over_low + 1) / (self._recent_over_high + 1)
        return (math.pow(thinning, width_over) - 1) / (thinning - 1) if thinning > 1.001 else width_over


def _buckets(histogram: str, samples: SamplesByName) -> dict[float, float]:
    counts: dict[float, float] = defaultdict(float)
    for term in terms(histogram, "_bucket"):
        for sample in term.pick(samples):
            try:
                bound = float(sample.labels["le"])
            except (KeyError, ValueError):
                bound = math.nan
            if math.isnan(bound):
                raise Refused(f"{sample.name}: expected a number in the label `le`")
            counts[max(bound, 0.0)] += sample.value
    return counts
