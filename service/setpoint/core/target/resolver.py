"""How many replicas a deployment should have, and why: the recommendation under pins, fallback, bounds and spares."""

from math import inf

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.sentence import Sentence, Text
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.metrics.aggregation import MetricSources
from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.base import PolicyInput, SharedLoad
from setpoint.core.target.recommender import Recommender
from setpoint.core.target.schedules import Bounds, bounds_at
from setpoint_schemas.accepted import Pinned
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact
from setpoint_schemas.times import format_duration, format_time
from setpoint_schemas.values import MAX_COUNT

_FIRST_REPORTS_S = 5.0  # An actuator's first reports come in a burst, and a part of it would count too few replicas.


class TargetChange(Struct, frozen=True, gc=False):
    """A target to move to, which may be the present one, with the `reason` and `detail` of its `scale` command."""

    replicas: int
    reason: str
    detail: Text
    limited_by: str | None = None


class TargetResolver(Struct, rename=stored_names.TARGET_RESOLVER):
    """All that sets a deployment's target. Policies work on `base`, and the target is that plus the spares."""

    recommender: Recommender
    bounds: Bounds
    created_at: float
    base: int | None = None
    pin: Pinned | None = None
    takes_over: bool = False  # Replicas ran before Setpoint gained control, so `initial_replicas` does not apply.
    reported_at: float = inf  # The actuator's first report after the state was lost.
    held_back: bool = False  # The pool's budget keeps the target below what is wanted.
    spills_over: bool = False  # Another variant has room for what passes the maximum.
    shared: SharedLoad | None = None

    @property
    def wakes_on_load(self) -> bool:
        return self.base == 0 and self.pin is None and self.bounds.high > 0

    def wanted(self, spec: DeploymentSpec) -> int:
        """The target that the policy would set with no delay and no maximum, or 0 where the policy has no say."""
        recommendation = self.recommender.recommendation
        if recommendation is None or self.pin is not None:
            return 0
        return max(recommendation.replicas, recommendation.wanted or 0) + spec.overprovision

    def set_pin(self, pin: Pinned | None, now: float) -> None:
        self.pin = pin
        self.recommender.due = min(self.recommender.due, now)

    def set_bounds(self, spec: DeploymentSpec, now: float) -> None:
        was_held_at_zero, self.bounds = self.bounds.high == 0, bounds_at(spec, now)
        if was_held_at_zero and self.wakes_on_load:
            self.recommender.due = min(self.recommender.due, now)

    def start_tick(self, spec: DeploymentSpec, tick: DeploymentTick) -> None:
        """Lets schedules begin and end, and a pin expire."""
        if tick.now >= self.bounds.until:
            self.set_bounds(spec, tick.now)
        tick.requeue_at(self.bounds.until)
        if self.pin is not None and self.pin.until is not None:
            if tick.now >= self.pin.until:
                self.set_pin(None, tick.now)
            else:
                tick.requeue_at(self.pin.until)

    def first_target(self, spec: DeploymentSpec, running: int | None, tick: DeploymentTick) -> TargetChange | None:
        """Sets the first target where that needs no metric: from the spec, or from the replicas that are running."""
        if self.base is not None or self.pin is not None or self._wait_for_reports(running, tick):
            return None
        if spec.initial_replicas is not None and not self.takes_over:
            count, reason = spec.initial_replicas, "initial"
            detail = f"It starts from initial_replicas, {count}"
        elif running or (running == 0 and spec.control == "count"):
            count, reason, detail = _without_spares(spec, running), "adopted", f"It starts from the {running} that run"
        elif spec.control == "replicas":
            count, reason, detail = self.bounds.low, "initial", f"It starts from its minimum, {self.bounds.low}"
        else:
            return None
        return self._set_base(spec, TargetChange(count, reason, detail))

    def next_target(
        self, spec: DeploymentSpec, sources: MetricSources, fact: Fact, tick: DeploymentTick
    ) -> TargetChange | None:
        """Runs the policy if it is due, and sets the target. Returns None while there is nothing to start from."""
        recommender = self.recommender
        wanted = self._run_policy(spec, sources, fact, tick) if tick.now >= recommender.due else None
        tick.requeue_at(recommender.due)
        if recommender.due == inf and tick.now < (stale_at := self.stale_at(spec, sources)):
            tick.requeue_at(stale_at)  # That tick stores a status which says that the metrics are stale.
        if (pin := self.pin) is not None:
            self.base = _without_spares(spec, pin.replicas)
            return TargetChange(pin.replicas, "pin", Sentence(_describe_pin, pin), "pin")
        if wanted is None:
            if self.base is None:
                return None
            wanted = TargetChange(self.base, "bounds", Sentence("It stood at {}".format, self.base))
        if spec.fallback_replicas is not None:
            wanted = self._fall_back(spec, sources, wanted, tick)
        return self._set_base(spec, wanted)

    def collect(self, spec: DeploymentSpec, sources: MetricSources, fact: Fact, now: float) -> Reading | None:
        """Takes a reading. Until an actuator has reported, the target is taken to be ready."""
        return sources.collect(spec, self.with_spares(spec, self.base or 0) if fact.ready is None else fact.ready, now)

    def policy_input(
        self, spec: DeploymentSpec, sources: MetricSources, reading: Reading, fact: Fact, now: float
    ) -> PolicyInput:
        low, high = self.bounds.low, self.bounds.high
        base = low if self.base is None else self.base
        target = self.with_spares(spec, base)
        ready = target if fact.ready is None else fact.ready
        if ready > target and (fact.replicas or 0) > target:  # A rollout's surge is not capacity to count on.
            ready = target
        if target > base:
            ready = max(ready - (target - base), min(ready, 1))
        waking = base == 0 and self.wakes_on_load and reading.busy
        cold = self.base is None or waking
        in_control = spec.mode == "active" and self.pin is None and not self.held_back
        return PolicyInput(
            now,
            reading,
            base,
            ready,
            low,
            MAX_COUNT if self.spills_over else high,
            cold,
            waking,
            in_control,
            sources,
            now - spec.stale_after,
            self.shared,
        )

    def stale_at(self, spec: DeploymentSpec, sources: MetricSources) -> float:
        """When the last usable report went stale, or will."""
        received_at = sources.received_at
        if self.base == 0 and not spec.overprovision and received_at > -inf:
            # No replica is left to report, so only a gateway can be missed.
            received_at = sources.gateway_received_at if sources.gateway_received_at > -inf else inf
        return min(max(received_at, self.created_at), self.recommender.missing_signal_since) + spec.stale_after

    def _wait_for_reports(self, running: int | None, tick: DeploymentTick) -> bool:
        """After a loss of state, waits for the actuator's first reports. Returns whether that wait goes on."""
        if not tick.recovering:
            return False
        if running is not None:
            self.reported_at = min(self.reported_at, tick.now)
        if tick.now >= self.reported_at + _FIRST_REPORTS_S:
            return False
        tick.requeue_at(self.reported_at + _FIRST_REPORTS_S)
        return True

    def _run_policy(
        self, spec: DeploymentSpec, sources: MetricSources, fact: Fact, tick: DeploymentTick
    ) -> TargetChange | None:
        if (reading := self.collect(spec, sources, fact, tick.now)) is None:
            self.recommender.suspend(tick.now)
            return None
        inputs = self.policy_input(spec, sources, reading, fact, tick.now)
        recommendation = self.recommender.run(inputs, tick)
        if self.base is None and tick.recovering:
            return None
        if recommendation is None:
            return TargetChange(1, "wake", "Work arrived with no replica to serve it") if inputs.waking else None
        reason = "wake" if inputs.waking else "load" if recommendation.replicas else "idle"
        return TargetChange(recommendation.replicas, reason, recommendation.detail)

    def _fall_back(
        self, spec: DeploymentSpec, sources: MetricSources, wanted: TargetChange, tick: DeploymentTick
    ) -> TargetChange:
        """Raises the count to `fallback_replicas` once the metrics are stale."""
        floor = (spec.fallback_replicas or 0) - spec.overprovision
        if wanted.replicas >= floor or self.recommender.spec is None:
            return wanted
        if tick.now < (stale_at := self.stale_at(spec, sources)):
            tick.requeue_at(stale_at)
            gateway_silent = -inf < sources.gateway_received_at <= tick.now - spec.stale_after
            if wanted.replicas == 0 and gateway_silent:  # At zero the fallback would apply at once, again and again.
                return TargetChange(1, "fallback", f"{wanted.detail}, but one stays while the gateway is silent")
            return wanted
        if tick.in_grace_period:  # The silence may have been the broker's.
            return wanted
        silence = format_duration(tick.now - stale_at + spec.stale_after)
        return TargetChange(floor, "fallback", f"No usable metric has come for {silence}, so it falls back to {floor}")

    def _set_base(self, spec: DeploymentSpec, wanted: TargetChange) -> TargetChange:
        """Holds the wanted count within the bounds, makes it the base, and adds the spares."""
        low, high, before, count = self.bounds.low, self.bounds.high, self.base, wanted.replicas
        self.base = base = low if count < low else high if count > high else count
        if base == count and not spec.overprovision:
            return wanted
        reason, detail, limited_by = wanted.reason, wanted.detail, None
        if base != count:
            limited_by = "min_replicas" if base > count else "max_replicas"
            set_by = "a schedule" if self.bounds.scheduled else "the spec"
            detail = Sentence("{}; {} sets {} to {}".format, detail, set_by, limited_by, base)
            if before is not None and not low <= before <= high:
                reason = "schedule" if self.bounds.scheduled else "bounds"
        if (target := self.with_spares(spec, base)) > base:
            detail = Sentence("{}; spares add {}".format, detail, target - base)
            reason = "overprovision" if base == before else reason
        return TargetChange(target, reason, detail, limited_by)

    def with_spares(self, spec: DeploymentSpec, base: int) -> int:
        return self.pin.replicas if self.pin else min(base + spec.overprovision, self.bounds.high)


def _without_spares(spec: DeploymentSpec, replicas: int) -> int:
    """The base behind a count that Setpoint did not choose. The last replica is never a spare."""
    return max(replicas - spec.overprovision, min(replicas, 1))


def _describe_pin(pin: Pinned) -> str:
    end = "" if pin.until is None else f" until {format_time(pin.until)}"
    return f"It is pinned at {pin.replicas}{end}"
