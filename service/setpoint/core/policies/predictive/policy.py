"""Decides from what is known, then learns from the reading. That order keeps more load from meaning fewer replicas."""

from msgspec import field

from setpoint.core.policies.base import Advice, Policy, Situation, round_up
from setpoint.core.policies.predictive.budget import Budget
from setpoint.core.policies.predictive.capacity import Capacity
from setpoint.core.policies.predictive.forecast import Forecast
from setpoint.core.policies.predictive.learning import blend
from setpoint.core.policies.predictive.startup import Startup
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.times import format_duration

_INTERVAL_S = 10.0
_LAG_S = 40.0  # The forecast aims at a 30 s average, and a decision stands for 10 s.
_WARM_UP_S = 120.0  # Nothing is released on less evidence than this.
_RELEASE = 0.3  # Of the start-up time: the slower a replica is to get back, the longer it is kept.
_MOST_OVER_PEAK = 2.0


class PredictivePolicy(Policy, tag="predictive"):
    forecast: Forecast = field(default_factory=Forecast)
    budget: Budget = field(default_factory=Budget)
    startup: Startup = field(default_factory=Startup)
    capacity: Capacity = field(default_factory=Capacity)
    held_rps: float = 0.0
    decided_at: float | None = None
    watched_s: float = 0.0
    idle_s: float = 0.0

    def interval_s(self, spec: PredictiveSpec) -> float:
        return _INTERVAL_S

    def advise(self, spec: PredictiveSpec, situation: Situation) -> Advice | None:
        before = situation.now - _INTERVAL_S if self.decided_at is None else self.decided_at
        elapsed_s = max(0.001, situation.now - before)
        if (rate := self._rate(spec, situation, elapsed_s)) is None:
            self.interrupt()
            return None
        self.decided_at = situation.now
        self.watched_s += elapsed_s
        self.idle_s = self.idle_s + elapsed_s if situation.reading.idle else 0.0
        self.forecast.observe(rate, elapsed_s)
        advice = self._size(spec, situation, elapsed_s)
        if situation.obeyed:
            self.startup.observe(situation.target, situation.ready, before, situation.now)
        else:
            self.startup.interrupt()
        self._spend(spec, situation, rate, elapsed_s)
        self.capacity.observe(spec, situation, elapsed_s)
        self.forecast.learn(self.startup.seconds(spec.startup) + _LAG_S)
        return advice

    def interrupt(self) -> None:
        self.decided_at, self.watched_s, self.idle_s = None, 0.0, 0.0
        self.forecast.interrupt()
        self.startup.interrupt()
        self.capacity.interrupt()

    def _rate(self, spec: PredictiveSpec, situation: Situation, elapsed_s: float) -> float | None:
        reading = situation.reading
        if reading.rate is not None:
            return reading.rate.against(situation.target * self.capacity.rps(spec))
        return None if reading.rate_pending else self.capacity.infer_rate(spec, situation, elapsed_s)

    def _size(self, spec: PredictiveSpec, situation: Situation, elapsed_s: float) -> Advice:
        forecast, replica_rps = self.forecast, self.capacity.rps(spec)
        startup_s = self.startup.seconds(spec.startup)
        wanted_rps = max(forecast.current, forecast.expected + self.budget.caution * forecast.error)
        wanted_rps = min(wanted_rps, _MOST_OVER_PEAK * forecast.peak)
        self.held_rps = max(wanted_rps, blend(self.held_rps, wanted_rps, elapsed_s, _RELEASE * startup_s))
        # Waking makes requests late, so caution also sets how long the last replica is kept.
        patience_s = (1 + self.budget.caution) * max(_WARM_UP_S, startup_s)
        if self.idle_s and (self.idle_s >= patience_s or not situation.target):
            return Advice(0, f"No requests for {format_duration(self.idle_s)}")
        # Clear a backlog at once, but new replicas come too late for a long one: no more than triple the count.
        backlog = self.capacity.backlog(spec, situation)
        drain_rps = min(backlog / _INTERVAL_S, 2 * max(forecast.current, situation.ready * replica_rps, replica_rps))
        replicas = self._settle((self.held_rps + drain_rps) / replica_rps, forecast.error / replica_rps, situation)
        return Advice(replicas, self._explain(spec, backlog))

    def _settle(self, need: float, slack: float, situation: Situation) -> int:
        """Rises at once, but falls only by more than the forecast's error, so that noise moves nothing."""
        kept = situation.target
        if self.watched_s > _WARM_UP_S and not situation.cold:
            kept = min(kept, round_up(need + slack))
        return max(1, round_up(need), 0 if situation.cold else kept)

    def _spend(self, spec: PredictiveSpec, situation: Situation, rate: float, elapsed_s: float) -> None:
        late_rate = situation.reading.late_rate
        if late_rate is None:
            late_rate = rate if self.capacity.backlog(spec, situation) else 0.0
        self.budget.record(rate, late_rate, elapsed_s)
        # A wider margin is no cure for a limit or a shortage, and would be paid for long after it.
        helpless = situation.ready >= situation.max_replicas or self.startup.overdue(spec.startup, situation.now)
        if situation.obeyed and not helpless:
            self.budget.steer(rate, late_rate, elapsed_s, 1 - spec.objective)

    def _explain(self, spec: PredictiveSpec, backlog: float) -> str:
        expected = min(self.forecast.expected, self.held_rps)
        queue = f" and a backlog of {backlog:.0f}" if backlog >= 1 else ""
        return (
            f"The forecast is {expected:.2f} requests a second in {format_duration(self.startup.seconds(spec.startup))}"
            f", plus a margin of {self.held_rps - expected:.2f}{queue}, at {self.capacity.rps(spec):.4g} a replica"
            f", with {self.budget.left(1 - spec.objective):.0%} of the error budget left"
        )
