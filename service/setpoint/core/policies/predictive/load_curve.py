"""The load at which a replica keeps the level, learned from the share of requests that missed a limit at each load.

A load is the share of a replica's time that its tokens take. The mean request is within its limits up to a load that
follows from the token costs, but an objective is about the tail, and that depends on the lengths and on the bursts.
"""

from math import exp, log
from operator import mul

from msgspec import Struct, field

from setpoint.core.policies.predictive.budget import ErrorBudget
from setpoint.core.policies.predictive.learning import DAY_S, ewma

_RATIO = 1.15  # From one load of the table to the next.
_LOADS = [2.0 / _RATIO**step for step in reversed(range(30))]
_REACH = 8  # The load strays from the plan by up to this many steps, which is three times either way.
_PAST_PEAK = 1.35  # A record is often broken by a little, and seldom by more than a third.
_EVIDENCE = 2.0  # A load's own requests outweigh a guess once the objective would allow this many of them to miss.
_FIRST_SHARE = 0.65  # The first guess at the safe load, as a share of the load at which the mean request misses.
_LEAST_SHARE = 0.2  # Five times the replicas that the mean needs is the most that the tail may cost.
_CORRECTION = 0.2  # A whole window of debt lowers the load by about a fifth.
_NO_BETTER = 1.1  # Misses within a tenth of the fewest possible are not worth more replicas.


class LoadCurve(Struct, array_like=True):
    """`requests` and `misses` are counted by load, and `strays` counts requests by the load over the planned one.

    Together they give the share that would have missed over the last day under any plan. The plan is `safe_load`.
    """

    requests: list[float] = field(default_factory=lambda: [0.0] * len(_LOADS))
    misses: list[float] = field(default_factory=lambda: [0.0] * len(_LOADS))
    strays: list[float] = field(default_factory=lambda: [0.0] * (2 * _REACH + 1))
    safe_load: float = 0.0
    planned_load: float = 0.0  # The safe load of about a start-up time ago, for which the ready replicas were ordered.
    steady_load: float = 0.0  # What the safe load would be with no strays and no debt. It compares kinds of hardware.
    futile: bool = False  # No load keeps the level.
    unmoved: float = 0.0  # The part of a step that `rescale` has yet to move the counts.

    def record(self, load: float, requests: float, misses: float, stray: float | None) -> None:
        """`stray` is the load over the planned one, or None if the ready replicas are not those that were asked for."""
        if load > 0:
            _add(self.requests, place := log(load / _LOADS[0], _RATIO), requests)
            _add(self.misses, place, misses)
            if stray:
                _add(self.strays, _REACH + log(stray, _RATIO), requests)

    def rescale(self, factor: float) -> None:
        """Moves the counts to loads `factor` times as high. They move by whole steps, since parts would blur them."""
        self.unmoved += log(factor, _RATIO)
        if steps := round(self.unmoved):
            self.unmoved -= steps
            for counts in self.requests, self.misses:
                before, counts[:] = list(counts), [0.0] * len(counts)
                for step, count in enumerate(before):
                    _add(counts, step + steps, count)

    def fit(
        self, mean_limit: float, allowed: float, budget: ErrorBudget, to_peak: float, startup_s: float, elapsed_s: float
    ) -> None:
        """Plans the highest load at which the budget's aim would be met. At `mean_limit` half would miss.

        `to_peak` is the highest demand yet seen, over the present one. No stray is expected far past it. Otherwise a
        lasting rise in the demand would be provided for twice: once as the demand, and again as a surprise.
        """
        kept = DAY_S / (DAY_S + elapsed_s)
        for counts in self.requests, self.misses, self.strays:
            counts[:] = [count * kept for count in counts]
        shares = self._shares(mean_limit, allowed)
        steady = [(load, 1e-12 + share) for load, share in zip(_LOADS, shares, strict=True)]
        self.steady_load = _highest_load(steady, max(allowed, min(share for _, share in steady)))
        plans = self._misses_by_plan(shares, mean_limit, allowed, to_peak)
        fewest = min(share for _, share in plans) * _NO_BETTER
        self.safe_load, self.futile = _highest_load(plans, max(budget.aim * allowed, fewest)), fewest > allowed
        if self.futile:
            self.safe_load = min(self.safe_load, _FIRST_SHARE * mean_limit)
        else:  # The counts can mislead, as when the traffic has changed. The debt then corrects the plan.
            self.safe_load *= exp(-_CORRECTION * budget.owed)
        self.planned_load = ewma(self.planned_load or self.safe_load, self.safe_load, elapsed_s, startup_s)

    def _misses_by_plan(
        self, shares: list[float], mean_limit: float, allowed: float, to_peak: float
    ) -> list[tuple[float, float]]:
        """Each load that may be planned, rising, with the share that would miss."""
        strays = [0.0] * len(self.strays)
        furthest = _REACH + log(_PAST_PEAK * max(1.0, to_peak), _RATIO)
        for step, count in enumerate(self.strays):
            _add(strays, min(step, furthest), count)
        for step, weight in (-1, 0.5), (0, 1.0), (1, 0.5):
            strays[_REACH + step] += weight * _EVIDENCE / allowed
        padded, total = [*[shares[0]] * _REACH, *shares, *[1.0] * _REACH], sum(strays)
        return [
            (load, 1e-12 + sum(map(mul, strays, padded[step:])) / total)
            for step, load in enumerate(_LOADS)
            if load >= _LEAST_SHARE * mean_limit
        ]

    def _shares(self, mean_limit: float, allowed: float) -> list[float]:
        """The share that misses at each load.

        Where requests are few, a cautious guess fills in. Above the loads that were seen, the share rises as the fourth
        power of the load, and steeply near `mean_limit`. Below and between them it falls in proportion.
        """
        weight, shares = _EVIDENCE / allowed, [0.0] * len(_LOADS)
        seen = [step for step, count in enumerate(self.requests) if count > weight]
        lowest, highest = min(seen, default=None), max(seen, default=0)
        guesses = [1.0] * len(_LOADS)
        for step in range(lowest or 0, len(_LOADS)):
            nearness = _LOADS[step] / mean_limit
            if lowest is None:
                guess = allowed * (nearness / _FIRST_SHARE) ** 6
            elif step == lowest:  # All lower loads follow from this one, so a guess alone must not condemn it.
                guess = allowed * min(1.0, nearness / _FIRST_SHARE) ** 6
            else:
                guess = shares[step - 1] * _RATIO**4
            guesses[step] = min(1.0, max(guess, nearness**12 / 4))
            shares[step] = (self.misses[step] + weight * guesses[step]) / (self.requests[step] + weight)
        for step in reversed(range(highest)):
            guess = min(guesses[step], shares[step + 1] / _RATIO)
            shares[step] = (self.misses[step] + weight * guess) / (self.requests[step] + weight)
        return shares


def _add(counts: list[float], place: float, amount: float) -> None:
    """Divides an amount between the two entries around a place."""
    place = min(max(place, 0.0), len(counts) - 1.001)
    counts[int(place)] += amount * (1 - place % 1)
    counts[int(place) + 1] += amount * (place % 1)


def _highest_load(plans: list[tuple[float, float]], most: float) -> float:
    """The highest load at which at most that share misses, interpolated between the plans."""
    step = max(step for step, (_, share) in enumerate(plans) if share <= most)
    load, share = plans[step]
    if step + 1 == len(plans):
        return load
    return float(load * _RATIO ** (log(most / share) / log(plans[step + 1][1] / share)))
