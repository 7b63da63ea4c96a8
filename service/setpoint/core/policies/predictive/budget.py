"""The error budget, and the caution that spends it at the right pace."""

from math import exp

from msgspec import Struct

from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S, blend

_AIM = 0.85  # Of the budget. Lateness comes in lumps, so aiming at all of it would miss half the time.
_FIRST_CAUTION = 5.0  # An hour of traffic says little about the next, so start wide.
_MOST_CAUTION = 30.0
_SLOWEST_S = 4 * DAY_S  # A margin that follows each incident costs more than a steady one.
_MOST_ALARM = 1.0  # One incident multiplies the margin by about e at most, however bad it is.


class Budget(Struct, array_like=True):
    """`caution` is the margin, counted in forecast errors. Late requests raise it and punctual ones wear it down."""

    caution: float = _FIRST_CAUTION
    alarm: float = 0.0
    age_s: float = 0.0
    rate: float = 0.0
    late_rate: float = 0.0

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
