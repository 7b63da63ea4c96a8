"""The error budget, and the caution that spends it at the right pace."""

from math import exp, log, sqrt

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S, ewma

_AIM = 0.85  # Of the budget. Lateness comes in lumps, so aiming at all of it would miss half the time.
_FIRST_GAIN = 3.0  # Enough for one miss in a hundred, if errors were normal.
_MOST_GAIN = 30.0  # So that a bad week is unlearned in about as long.
_SLOWEST_S = 4 * DAY_S  # A margin that follows each incident costs more than a steady one.
_MOST_INCREASE = log(2)  # One incident about doubles the margin at most, however bad it is.
_PLAIN_RISK = 100 / 0.01  # A horizon of 100 s and a budget of 1%, at which the margin is `margin_gain` errors.


class ErrorBudget(Struct, array_like=True, rename=stored_names.ERROR_BUDGET):
    """`margin_gain` sets the margin. Late requests raise it and punctual ones wear it down."""

    margin_gain: float = _FIRST_GAIN
    recent_increase: float = 0.0
    age_s: float = 0.0
    rate: float = 0.0
    late_rate: float = 0.0

    def margin(self, error: float, horizon_s: float, allowed: float) -> float:
        """A miss lasts until new replicas come, so a slow start-up calls for more, as does a strict objective."""
        return self.margin_gain * error * sqrt(horizon_s / allowed / _PLAIN_RISK)

    def record(self, rate: float, late_rate: float, elapsed_s: float) -> None:
        memory_s = min(DAY_S, self.age_s)
        self.rate = ewma(self.rate, rate, elapsed_s, memory_s)
        self.late_rate = ewma(self.late_rate, late_rate, elapsed_s, memory_s)
        self.recent_increase = ewma(self.recent_increase, 0.0, elapsed_s, HOUR_S)
        self.age_s += elapsed_s

    def update(self, rate: float, late_rate: float, elapsed_s: float, allowed: float) -> None:
        """Overspending by a whole window's budget multiplies `1 + caution` by e. The window grows with age."""
        window_s = min(_SLOWEST_S, DAY_S + self.age_s / 2)
        if budget := allowed * self.rate * window_s:
            step = min((late_rate - _AIM * allowed * rate) * elapsed_s / budget, _MOST_INCREASE - self.recent_increase)
            self.recent_increase += max(0.0, step)
            self.margin_gain = min(_MOST_GAIN, max(0.0, (1 + self.margin_gain) * exp(step) - 1))

    def left(self, allowed: float) -> float:
        """The share of about the last day's budget that is unspent."""
        budget = allowed * self.rate
        return 1 - self.late_rate / budget if self.late_rate < budget else float(not self.late_rate)
