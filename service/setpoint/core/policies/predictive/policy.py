"""Decides from what is known, then learns from the reading. That order keeps more load from meaning fewer replicas."""

from msgspec import field

from setpoint.core.base.sentence import Sentence
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.predictive.arrivals import Arrivals
from setpoint.core.policies.predictive.budget import ErrorBudget
from setpoint.core.policies.predictive.capacity import Capacity
from setpoint.core.policies.predictive.forecast import Forecast
from setpoint.core.policies.predictive.learning import ewma
from setpoint.core.policies.predictive.startup import Startup
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.times import format_duration

_INTERVAL_S = 10.0
_LAG_S = 40.0  # The forecast aims at a 30 s average, and a decision stands for 10 s.
_WARM_UP_S = 120.0  # Nothing is released on less evidence than this.
_RELEASE = 0.2  # Of the start-up time: the slower a replica is to get back, the longer it is kept.
_MOST_JUMP = 10.0  # Times the peak. A real flood is believed a few readings later; one false reading never is.


class PredictivePolicy(Policy, tag="predictive"):
    forecast: Forecast = field(default_factory=Forecast)
    budget: ErrorBudget = field(default_factory=ErrorBudget)
    startup: Startup = field(default_factory=Startup)
    capacity: Capacity = field(default_factory=Capacity)
    arrivals: Arrivals = field(default_factory=Arrivals)
    held_rps: float = 0.0
    decided_at: float | None = None
    watched_s: float = 0.0
    idle_s: float = 0.0

    def interval_s(self, spec: PredictiveSpec) -> float:
        return _INTERVAL_S

    def recommend(self, spec: PredictiveSpec, inputs: PolicyInput) -> Recommendation | None:
        before = inputs.now - _INTERVAL_S if self.decided_at is None else self.decided_at
        elapsed_s = max(0.001, inputs.now - before)
        if (rate := self._rate(spec, inputs, elapsed_s)) is None:
            self.reset_windows()
            return None
        self.decided_at = inputs.now
        self.watched_s += elapsed_s
        self.idle_s = self.idle_s + elapsed_s if inputs.reading.idle else 0.0
        if self.forecast.age_s:
            rate = min(rate, _MOST_JUMP * max(self.forecast.peak, max(1, inputs.target) * (spec.capacity_rps or 1.0)))
        self.forecast.observe(rate, elapsed_s)
        recommendation = self._size(spec, inputs, elapsed_s)
        if inputs.in_control:
            self.startup.observe(inputs.target, inputs.ready, before, inputs.now)
        else:
            self.startup.reset_windows()
        self._spend(spec, inputs, rate, elapsed_s)
        self.capacity.observe(spec, inputs, self.forecast.current, elapsed_s)
        self.arrivals.observe(spec, inputs, self.capacity)
        self.forecast.learn(self.startup.seconds(spec.startup) + _LAG_S, elapsed_s)
        return recommendation

    def reset_windows(self) -> None:
        self.decided_at, self.watched_s, self.idle_s = None, 0.0, 0.0
        self.forecast.reset_windows()
        self.startup.reset_windows()
        self.capacity.reset_windows()

    def _rate(self, spec: PredictiveSpec, inputs: PolicyInput, elapsed_s: float) -> float | None:
        reading = inputs.reading
        if reading.rate is not None:
            return reading.rate.for_sizing(inputs.target * self.capacity.rps(spec))
        return None if reading.rate_pending else self.arrivals.infer(spec, inputs, self.capacity, elapsed_s)

    def _size(self, spec: PredictiveSpec, inputs: PolicyInput, elapsed_s: float) -> Recommendation:
        forecast, replica_rps = self.forecast, self.capacity.rps(spec)
        startup_s = self.startup.seconds(spec.startup)
        horizon_s = startup_s + _LAG_S
        wanted_rps = forecast.cover(self.budget.margin(forecast.error, horizon_s, 1 - spec.objective))
        self.held_rps = max(wanted_rps, ewma(self.held_rps, wanted_rps, elapsed_s, _RELEASE * startup_s))
        # Waking makes requests late, so caution also sets how long the last replica is kept.
        patience_s = (1 + self.budget.margin_gain) * max(_WARM_UP_S, startup_s)
        if self.idle_s and (self.idle_s >= patience_s or not inputs.target):
            return Recommendation(0, f"No requests for {format_duration(self.idle_s)}")
        # Triple the count to clear a backlog at once. Only one that would outlast a start-up is worth more.
        backlog = self.capacity.backlog(spec, inputs)
        drain_rps = min(backlog / _INTERVAL_S, max(2 * forecast.current, replica_rps, backlog / horizon_s))
        need = (self.held_rps + drain_rps) / replica_rps
        kept = self._kept(need + forecast.error / replica_rps, backlog, inputs)
        needed = max(1, round_up(need))
        return Recommendation(max(needed, kept), self._explain(spec, inputs, backlog, needed, kept))

    def _kept(self, enough: float, backlog: float, inputs: PolicyInput) -> int:
        """The count falls only by more than the forecast's error, so that noise moves nothing."""
        if inputs.cold:
            return 0
        if self.watched_s <= _WARM_UP_S:
            return inputs.target
        return min(inputs.target, max(round_up(enough), inputs.ready if backlog else 0))

    def _spend(self, spec: PredictiveSpec, inputs: PolicyInput, rate: float, elapsed_s: float) -> None:
        late_rate = inputs.reading.late_rate
        if late_rate is None:
            late_rate = rate if self.capacity.backlog(spec, inputs) else 0.0
        self.budget.record(rate, late_rate, elapsed_s)
        # A wider margin is no cure for a limit or a shortage, and would be paid for long after it.
        helpless = inputs.ready >= inputs.max_replicas or self.startup.overdue(spec.startup, inputs.now)
        if inputs.in_control and not helpless:
            self.budget.update(rate, late_rate, elapsed_s, 1 - spec.objective)

    def _explain(self, spec: PredictiveSpec, inputs: PolicyInput, backlog: float, needed: int, kept: int) -> Sentence:
        expected = min(self.forecast.expected, self.held_rps)
        forecast = expected, self.startup.seconds(spec.startup), self.held_rps - expected, inputs.reading.rate is None
        sizing = backlog, self.capacity.rps(spec), needed, kept, self.budget.left(1 - spec.objective)
        return Sentence(_describe, forecast, sizing)


def _describe(forecast: tuple[float, float, float, bool], sizing: tuple[float, float, int, int, float]) -> str:
    (expected, startup_s, margin, inferred), (backlog, replica_rps, needed, kept, budget_left) = forecast, sizing
    queue = f" and a backlog of {backlog:.0f}" if backlog >= 1 else ""
    hold = f" ({kept} stay until the fall is sure)" if kept > needed else ""
    guess = "; no source counts requests, so the rate is a guess" if inferred else ""
    return (
        f"The forecast is {expected:.2f} requests a second in {format_duration(startup_s)}, plus a margin of"
        f" {margin:.2f}{queue}, which at {replica_rps:.4g} a replica needs {needed}{hold}, with {budget_left:.0%} of"
        f" the error budget left{guess}"
    )
