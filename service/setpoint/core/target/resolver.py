"""How many replicas a deployment should have, and why."""

from math import inf

from msgspec import Struct

from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.metrics.aggregation import MetricSources
from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.base import PolicyInput
from setpoint.core.target.recommender import Recommender
from setpoint.core.target.schedules import Bounds, bounds_at
from setpoint_schemas.accepted import Pinned
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact
from setpoint_schemas.times import format_duration, format_time

_SETTLE_S = 5.0  # An actuator's first reports come in a burst, and a part of it would count too few replicas.


class TargetChange(Struct, frozen=True):
    replicas: int
    reason: str
    detail: str
    limited_by: str | None = None


class TargetResolver(Struct):
    """Policies work on `base`. The target is that plus the spares, within the maximum."""

    advisor: Recommender
    bounds: Bounds
    created_at: float
    base: int | None = None
    pin: Pinned | None = None
    takes_over: bool = False  # It ran before Setpoint (re)gained control, so `initial_replicas` does not apply.
    reported_at: float = inf

    @property
    def wakes_on_load(self) -> bool:
        return self.base == 0 and self.pin is None and self.bounds.high > 0

    def set_pin(self, pin: Pinned | None, now: float) -> None:
        self.pin = pin
        self.advisor.due = min(self.advisor.due, now)

    def set_bounds(self, spec: DeploymentSpec, now: float) -> None:
        was_shut, self.bounds = self.bounds.high == 0, bounds_at(spec, now)
        if was_shut and self.wakes_on_load:
            self.advisor.due = min(self.advisor.due, now)

    def keep_time(self, spec: DeploymentSpec, tick: DeploymentTick) -> None:
        """Starts each turn: schedules and pins begin and end."""
        if tick.now >= self.bounds.until:
            self.set_bounds(spec, tick.now)
        tick.requeue_at(self.bounds.until)
        if self.pin is not None and self.pin.until is not None:
            if tick.now >= self.pin.until:
                self.set_pin(None, tick.now)
            else:
                tick.requeue_at(self.pin.until)

    def start(self, spec: DeploymentSpec, fact: Fact, tick: DeploymentTick) -> TargetChange | None:
        """The first target, where it needs no metric."""
        if self.base is not None or self.pin is not None or self._awaits_reports(fact, tick):
            return None
        if spec.initial_replicas is not None and not self.takes_over:
            count = spec.initial_replicas
            return self._settle(spec, count, "initial", f"It starts from initial_replicas, {count}")
        if fact.replicas or (fact.replicas == 0 and spec.control == "count"):
            base = max(fact.replicas - spec.overprovision, min(fact.replicas, 1))
            return self._settle(spec, base, "adopted", f"It starts from the {fact.replicas} that run")
        if spec.control == "replicas":
            return self._settle(spec, self.bounds.low, "initial", f"It starts from its minimum, {self.bounds.low}")
        return None

    def propose(
        self, spec: DeploymentSpec, signals: MetricSources, fact: Fact, tick: DeploymentTick
    ) -> TargetChange | None:
        """None while there is nothing to start from."""
        advised = self._consult(spec, signals, fact, tick) if tick.now >= self.advisor.due else None
        tick.requeue_at(self.advisor.due)
        if self.advisor.due == inf and tick.now < (dark_at := self.dark_at(spec, signals)):
            tick.requeue_at(dark_at)  # So that the stored status comes to say so.
        if (pin := self.pin) is not None:
            self.base = max(pin.replicas - spec.overprovision, min(pin.replicas, 1))
            end = "" if pin.until is None else f" until {format_time(pin.until)}"
            return TargetChange(pin.replicas, "pin", f"It is pinned at {pin.replicas}{end}", "pin")
        if advised is None and self.base is None:
            return None
        wanted = advised or TargetChange(self.base or 0, "bounds", f"It stood at {self.base}")
        if spec.fallback_replicas is not None:
            wanted = self._fall_back(spec, signals, wanted, tick)
        return self._settle(spec, wanted.replicas, wanted.reason, wanted.detail)

    def inputs(self, spec: DeploymentSpec, reading: Reading, fact: Fact, now: float) -> PolicyInput:
        base = self.bounds.low if self.base is None else self.base
        target = self._with_spares(spec, base)
        ready = target if fact.ready is None else fact.ready
        if fact.replicas is not None and fact.replicas > target:  # A rollout's surge is not capacity to plan on.
            ready = min(ready, target)
        ready = max(ready - max(0, target - base), min(ready, 1))
        waking = self.wakes_on_load and reading.busy
        cold = self.base is None or waking
        obeyed = spec.mode == "active" and self.pin is None
        return PolicyInput(now, reading, base, ready, self.bounds.low, self.bounds.high, cold, waking, obeyed)

    def read(self, spec: DeploymentSpec, signals: MetricSources, fact: Fact, now: float) -> Reading | None:
        ready = self._with_spares(spec, self.base or 0) if fact.ready is None else fact.ready
        return signals.read(spec, ready, now)

    def dark_at(self, spec: DeploymentSpec, signals: MetricSources) -> float:
        """When the last usable report went stale, or will."""
        heard_at = signals.heard_at
        if self.base == 0 and not spec.overprovision and heard_at > -inf:
            # No replica is left to report, so only a gateway can be missed.
            heard_at = signals.gateway_heard_at if signals.gateway_heard_at > -inf else inf
        return min(max(heard_at, self.created_at), self.advisor.blind_since) + spec.stale_after

    def _awaits_reports(self, fact: Fact, tick: DeploymentTick) -> bool:
        if not tick.recovering:
            return False
        if fact.replicas is not None:
            self.reported_at = min(self.reported_at, tick.now)
        if tick.now >= self.reported_at + _SETTLE_S:
            return False
        tick.requeue_at(self.reported_at + _SETTLE_S)
        return True

    def _consult(
        self, spec: DeploymentSpec, signals: MetricSources, fact: Fact, tick: DeploymentTick
    ) -> TargetChange | None:
        reading = self.read(spec, signals, fact, tick.now)
        inputs = None if reading is None else self.inputs(spec, reading, fact, tick.now)
        advice = self.advisor.advise(inputs, tick)
        if inputs is None or (self.base is None and tick.recovering):
            return None
        if inputs.waking:
            if advice is None:
                return TargetChange(1, "wake", "Work arrived with no replica to serve it")
            return TargetChange(advice.replicas, "wake", advice.detail)
        if advice is None:
            return None
        return TargetChange(advice.replicas, "load" if advice.replicas else "idle", advice.detail)

    def _fall_back(
        self, spec: DeploymentSpec, signals: MetricSources, wanted: TargetChange, tick: DeploymentTick
    ) -> TargetChange:
        floor = (spec.fallback_replicas or 0) - spec.overprovision
        if wanted.replicas >= floor or self.advisor.spec is None:
            return wanted
        if tick.now < (dark_at := self.dark_at(spec, signals)):
            tick.requeue_at(dark_at)
            gateway_silent = -inf < signals.gateway_heard_at <= tick.now - spec.stale_after
            if wanted.replicas == 0 and gateway_silent:  # At zero it would fall back at once, and so go round.
                return TargetChange(1, "fallback", f"{wanted.detail}, but one stays while the gateway is silent")
            return wanted
        if tick.in_grace_period:  # The silence may have been the broker's.
            return wanted
        silence = format_duration(tick.now - dark_at + spec.stale_after)
        return TargetChange(floor, "fallback", f"No usable metric has come for {silence}, so it falls back to {floor}")

    def _settle(self, spec: DeploymentSpec, wanted: int, reason: str, detail: str) -> TargetChange:
        bounds, before, limited_by = self.bounds, self.base, None
        self.base = base = min(max(wanted, bounds.low), bounds.high)
        target = self._with_spares(spec, base)
        if base != wanted:
            limited_by = "min_replicas" if base > wanted else "max_replicas"
            detail += f"; {'a schedule sets' if bounds.scheduled else 'the spec sets'} {limited_by} to {base}"
        if before is not None and not bounds.low <= before <= bounds.high and (limited_by or wanted == before):
            reason = "schedule" if bounds.scheduled else "bounds"
        if target > base:
            detail += f"; spares add {target - base}"
            reason = "overprovision" if base == before else reason
        return TargetChange(target, reason, detail, limited_by)

    def _with_spares(self, spec: DeploymentSpec, base: int) -> int:
        return self.pin.replicas if self.pin else min(base + spec.overprovision, self.bounds.high)
