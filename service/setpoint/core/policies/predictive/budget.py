"""The error budget: the requests that may miss a limit, and what is owed when more than those did."""

from math import exp, log, sqrt

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S, WEEK_S, ewma


class Aim(Struct, frozen=True):
    share: float  # Of the budget. Misses come in lumps, so aiming at all of it would miss half the time.
    reserve_s: float  # So much of the budget is saved first, so that the first hour is on the safe side.


ALIKE_AIM = Aim(0.9, 300.0)
TOKEN_AIM = Aim(0.97, 100.0)  # The safe load has headroom and cautious first guesses of its own.
_FIRST_WINDOW_S = 1800.0
_SAVING_S = 6 * HOUR_S  # Credit is spent more slowly than debt is paid, since a first incident may be yet to come.
_SLOWEST_S = 4 * DAY_S  # A margin that follows each incident costs more than a steady one.
_MOST_CREDIT = 0.4  # In windows of budget. Savings from long ago are no licence to miss the level now.
_MOST_OWED = 2.0  # The same. An outage is not paid for without end.
_FIRST_GAIN = 3.0  # Enough for one miss in a hundred, if errors were normal.
_MOST_GAIN = 30.0  # So that a bad week is unlearned in about as long.
_MOST_INCREASE = log(2)  # One incident about doubles the lasting margin at most, however bad it is.
_PLAIN_RISK = 100 / 0.01  # A horizon of 100 s and a budget of 1%, at which the margin is `margin_gain` errors.
_MOST_PART = 2.0
_RECENT_S = 600.0


class ErrorBudget(Struct, array_like=True, rename=stored_names.ERROR_BUDGET):
    """The rates are means over about a day. A debt is the requests that missed a limit, beyond those aimed at.

    A debt is paid back over a window that is as long as the deployment is old, up to four days. `margin_gain` sets the
    margin where no source counts tokens: misses raise it, and punctual requests wear it down.
    """

    margin_gain: float = _FIRST_GAIN
    recent_increase: float = 0.0
    age_s: float = 0.0
    rate: float = 0.0
    late_rate: float = 0.0
    slow_rate: float = 0.0
    late_debt: float = 0.0
    slow_debt: float = 0.0
    owed: float = ALIKE_AIM.reserve_s / _FIRST_WINDOW_S  # The larger debt, over the budget of the window. At most 1.
    lasting_owed: float = 0.0  # A debt guards against the next incident. Buying in the midst of this one overshoots.
    recent_excess: float = 0.0  # The requests a second that missed beyond the budget, over the last minutes.

    @property
    def on_time(self) -> float:
        """The share of about the last day's requests that kept the limit which was missed most."""
        return max(0.0, 1 - max(self.late_rate, self.slow_rate) / self.rate) if self.rate else 1.0

    @property
    def aim(self) -> float:
        """The share of the budget to spend from now on, where no source counts tokens."""
        return ALIKE_AIM.share * exp(-self.owed)

    def part_of(self, app_on_time: float, allowed: float) -> float:
        """A variant's share of misses over its app's. The router may leave one variant most of the misses."""
        few = allowed / 4  # Shares below this say little.
        return min(_MOST_PART, max(1 / _MOST_PART, (1 - self.on_time + few) / (1 - app_on_time + few)))

    def margin(self, error: float, horizon_s: float, allowed: float) -> float:
        """A miss lasts until new replicas come, so a slow start-up calls for more, as does a strict objective."""
        gain = (1 + self.margin_gain) * exp(self.lasting_owed) - 1
        return gain * error * sqrt(horizon_s / allowed / _PLAIN_RISK)

    def record(self, rate: float, late_rate: float, slow_rate: float, elapsed_s: float, allowed: float) -> None:
        """Takes every miss, whatever its cause."""
        memory_s = min(DAY_S, self.age_s)
        self.rate = ewma(self.rate, rate, elapsed_s, memory_s)
        self.late_rate = ewma(self.late_rate, late_rate, elapsed_s, memory_s)
        self.slow_rate = ewma(self.slow_rate, slow_rate, elapsed_s, memory_s)
        self.recent_excess = ewma(self.recent_excess, max(late_rate, slow_rate) - allowed * rate, elapsed_s, _RECENT_S)
        self.recent_increase = ewma(self.recent_increase, 0.0, elapsed_s, HOUR_S)
        self.age_s += elapsed_s

    def update(
        self, rate: float, late_rate: float, slow_rate: float, elapsed_s: float, allowed: float, aim: Aim
    ) -> None:
        """Takes the misses that more replicas could have prevented. Those beyond the aim are a debt."""
        if not (allowed_rate := allowed * self.rate):
            return
        budget, aimed_rate = allowed_rate * min(_SLOWEST_S, _FIRST_WINDOW_S + self.age_s), aim.share * allowed * rate
        kept, least, most = WEEK_S / (WEEK_S + elapsed_s), -_MOST_CREDIT * budget, _MOST_OWED * budget
        self.late_debt = min(most, max(least, self.late_debt * kept + (late_rate - aimed_rate) * elapsed_s))
        self.slow_debt = min(most, max(least, self.slow_debt * kept + (slow_rate - aimed_rate) * elapsed_s))
        debt = max(self.late_debt, self.slow_debt)
        owed = (
            debt / (budget if debt > 0 else budget + allowed_rate * _SAVING_S) + allowed_rate * aim.reserve_s / budget
        )
        self.owed = min(1.0, owed)
        self.lasting_owed = ewma(self.lasting_owed, max(0.0, self.owed), elapsed_s, _RECENT_S)
        # Overspending by a whole window's budget multiplies `1 + margin_gain` by e.
        excess = max(late_rate, slow_rate) - min(ALIKE_AIM.share, self.aim) * allowed * rate
        step = excess * elapsed_s / (allowed_rate * min(_SLOWEST_S, DAY_S + self.age_s / 2))
        step = min(step, _MOST_INCREASE - self.recent_increase)
        self.recent_increase += max(0.0, step)
        self.margin_gain = min(_MOST_GAIN, max(0.0, (1 + self.margin_gain) * exp(step) - 1))
