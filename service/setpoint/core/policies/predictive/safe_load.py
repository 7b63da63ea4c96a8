"""The load to plan for: the highest that keeps the level, given what misses at each load and how the demand strays.

A *price* is what one whole error budget is worth, as a share of the fleet's cost. At a price of 0.1, the load is raised
only while each further budget of misses saves a tenth of the replicas.
"""

from math import exp, log
from operator import mul

from msgspec import Struct, field

from setpoint.core.policies.predictive.budget import TOKEN_AIM
from setpoint.core.policies.predictive.futility import Futility
from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S, ewma
from setpoint.core.policies.predictive.miss_curve import MissCurve
from setpoint.core.policies.predictive.strays import RATIO, REACH, Strays

_HEADROOM = 0.98  # A reserve of load costs the same on any curve. One of budget is dear on a flat curve.
_LEAST_LOAD = 0.17  # Six times the replicas that the mean needs is the most that the tail may cost.
_PLANS = 23  # Up to a load of 1.4. What is provided for includes a margin, so a plan may pass 1.
_LOADS = [_LEAST_LOAD * RATIO**step for step in range(-REACH, _PLANS + REACH)]
_FUTILE_LOAD = 0.65  # With misses that teach nothing, this keeps the mean request well within its limits.
_REPAYMENT = 2.0  # A debt is paid, and a credit spent, in half of the budget's window. A third is always spent.
_LEAST_PRICE = 0.1  # Near a cliff, the last few percent of cost would take the whole budget.
_MOST_PRICE = 2.0  # The price in the tail, where halving the misses takes four times the replicas.
_SAVING = 0.6  # Of the peak price. Easier hours pay this much, since harder ones may not come back.
_DOUBT = 3  # The first guess at the strays counts for the requests of this many allowed misses.


class SafeLoad(Struct, array_like=True):
    curve: MissCurve = field(default_factory=MissCurve)
    strays: Strays = field(default_factory=Strays)
    futility: Futility = field(default_factory=Futility)
    load: float = 0.0
    steady_load: float = 0.0  # What `load` would be with no strays and no debt. It compares kinds of hardware.
    steepness: float = 1.0  # Just above `load`, misses grow as this power of the load.
    price: float = 0.0  # What keeping the level has cost over about the last hour, strays and debt aside.
    peak_price: float = 0.0  # It fades over a day.

    def replicas(self, demand: float) -> float:
        """The count for a demand. It is rounded down where the last replica would cost more than the misses."""
        need, power = demand / self.load, self.steepness
        if (fewer := int(need)) < 1:
            return need
        more_misses = (need / fewer) ** power - (need / (fewer + 1)) ** power
        return fewer if more_misses / power < 1 / need else fewer + 1

    def record(
        self, load: float, stray: float | None, requests: float, misses: float, allowed: float, elapsed_s: float
    ) -> None:
        if load <= 0 or requests <= 0:
            return
        if stray:
            self.strays.record(stray, requests)
        self.futility.record(load, requests, misses, allowed, elapsed_s)
        if not self.futility.proved:
            self.curve.record(load, requests, misses, allowed, elapsed_s)

    def fit(
        self, allowed: float, part: float, owed: float, to_peak: float, peak_price: float, elapsed_s: float
    ) -> None:
        """Plans to spend `part` of the budget, less what is `owed`, as far as the price is reasonable."""
        self.strays.forget(elapsed_s)
        budgets = [1e-12 + share / allowed for share in self.curve.shares(_LOADS, allowed)]
        steady, strays = budgets[REACH:-REACH], self.strays.expected(to_peak, _DOUBT / allowed)
        plans = [sum(map(mul, strays, budgets[step:])) for step in range(_PLANS)]
        step = _highest(steady, 1.0)
        self.steady_load = _LEAST_LOAD * RATIO**step
        self.price = ewma(self.price, 1 / max(1 / _MOST_PRICE, _steepness(steady, step, 1)), elapsed_s, HOUR_S)
        self.peak_price = max(self.price, ewma(self.peak_price, 0.0, elapsed_s, DAY_S))
        # Traffic whose misses were dear to prevent will be back, so easier hours save their budget for it.
        least_price = max(_LEAST_PRICE, _SAVING * peak_price)
        step = _highest(plans, part * TOKEN_AIM.share * exp(-min(1.0, _REPAYMENT * owed)))
        step = min(max(step, _cheapest(plans, _MOST_PRICE)), _cheapest(plans, least_price))
        self.load = _FUTILE_LOAD if self.futility.proved else _HEADROOM * _LEAST_LOAD * RATIO**step
        self.steepness = max(1.0, _steepness(plans, step, 2))


def _highest(plans: list[float], most: float) -> float:
    """The highest step, with its fraction, at which at most that many budgets are spent. Failing that, the lowest."""
    over = next((step for step, spent in enumerate(plans) if spent > most), None)
    if over is None:
        return len(plans) - 1
    return over and over - log(plans[over] / most) / log(plans[over] / plans[over - 1])


def _cheapest(plans: list[float], price: float) -> float:
    """The step at which replicas and misses together cost least. A parabola gives the fraction."""
    costs = [price * spent - step * log(RATIO) for step, spent in enumerate(plans)]
    step = costs.index(min(costs))
    if not 0 < step < len(plans) - 1:
        return step
    below, at, above = costs[step - 1 : step + 2]
    return step + (below - above) / (2 * (below - 2 * at + above))


def _steepness(plans: list[float], step: float, span: int) -> float:
    start = min(int(step), len(plans) - 1 - span)
    return log(plans[start + span] / plans[start], RATIO) / span
