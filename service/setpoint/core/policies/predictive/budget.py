"""The error budget, and the caution that spends it at the right pace."""

from math import exp, log, sqrt

from msgspec import Struct

from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S, blend

_AIM = 0.85  # Of the budget. Lateness comes in lumps, so aiming at all of it would miss half the time.
_FIRST_CAUTION = 3.0  # Enough for one miss in a hundred, if errors were normal.
_MOST_CAUTION = 30.0  # So that a bad week is unlearned in about as long.
_SLOWEST_S = 4 * DAY_S  # A margin that follows each incident costs more than a steady one.
_MOST_ALARM = log(2)  # One incident about doubles the margin at most, however bad it is.
_PLAIN_RISK = 100 / 0.01  # A horizon of 100 s and a budget of 1%, at which the margin is `caution` errors.


class Budget(Struct, array_like=True):
    """`caution` sets the margin. Late requests raise it and punctual ones wear it down."""

    caution: float = _FIRST_CAUTION
    alarm: float = 0.0
    age_s: float = 0.0
    rate: float = 0.0
    late_rate: float = 0.0

    def margin(self, error: float, horizon_s: float, allowed: float) -> float:
        """A miss lasts until new replicas come, so a slow start-up calls for more, as does a strict objective."""
        return self.caution * error * sqrt(horizon_s / allowed / _PLAIN_RISK)

    def record(self, rate: float, late_rate: float, elapsed_s: float) -> None:
        memory_s = min(DAY_S, self.age_s)
        self.rate = blend(self.rate, rate, elapsed_s, memory_s)
        self.late_rate = blend(self.late_rate, late_rate, elapsed_s, memory_s)
        self.alarm = blend(self.alarm, 0.0, elapsed_s, HOUR_S)
        self.age_s += elapsed_s

    def steer(self, rate: float, late_rate: float, elapsed_s: float, allowed: float) -> None:
        """Overspending by a whole window's budget multiplies `1 + caution` by e. The window grows with age."""
        window_s = min(_SLOWEST_S, DAY_S + self.age_s / 2)
        if budget := allowed * self.rate * window_s:
            step = min((late_rate - _AIM * allowed * rate) * elapsed_s / budget, _MOST_ALARM - self.alarm)
            self.alarm += max(0.0, step)
            self.caution = min(_MOST_CAUTION, max(0.0, (1 + self.caution) * exp(step) - 1))

    def left(self, allowed: float) -> float:
        """The share of about the last day's budget that is unspent."""
        budget = allowed * self.rate
        return 1 - self.late_rate / budget if self.late_rate < budget else float(not self.late_rate)
