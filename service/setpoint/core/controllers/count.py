"""The controller for `control: count`: the platform runs the replicas, and is held to the number."""

import heapq
from math import inf

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.base.actuator_health import ActuatorHealth, quote
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.controllers.readiness import Readiness
from setpoint.core.metrics.aggregation import MetricSources
from setpoint_schemas.accepted import LastGood
from setpoint_schemas.commands import Scale
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Bundle, CommandResult, Demand, Event, Pin, RolloutRetry, ScaleObserved
from setpoint_schemas.messages import RESEND_S
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import MAX_COUNT

_REPEAT_S = 30.0
_REPEAT_WHILE_SILENT_S = 300.0  # An actuator that is down needs only the last command when it returns.
_SPARE_CANDIDATES = 50  # Some of the least loaded replicas may be stopping already.
_MAX_CANDIDATES = 1000


class CountController(Struct, tag="count", rename=stored_names.COUNT_CONTROLLER):
    """Repeats the `scale` command while the platform runs another number. The deployment sends the first one."""

    app: str
    deployment: str
    created_at: float
    observed: Fact = Fact(replicas=None, ready=None, observed_at=None)
    target: int | None = None
    differs_since: float = inf  # Since when the observed count has differed from the target.
    sent_at: float = -inf  # When the last `scale` was sent.
    failure: Condition | None = None
    demand: Demand | None = None
    readiness: Readiness = field(default_factory=Readiness)

    def __contains__(self, replica: str) -> bool:
        return False

    @property
    def empty(self) -> bool:
        return self.demand is None

    @property
    def awaiting_inventory(self) -> bool:
        return False

    def check(self, spec: DeploymentSpec) -> None:
        pass

    def check_request(self, request: Pin | RolloutRetry) -> None:
        if isinstance(request, RolloutRetry):
            raise Refused(f"deployment: {self.deployment} has no rollouts, which need `control: replicas`")

    def apply(self, spec: DeploymentSpec, now: float) -> None:
        pass

    def recover(self, last_good: LastGood | None) -> None:
        pass

    def fact(self) -> Fact:
        return self.observed

    def least_loaded(self, spec: DeploymentSpec, sources: MetricSources, surplus: int, now: float) -> list[str]:
        if surplus <= 0:
            return []
        replicas = sources.replicas(now - spec.stale_after)
        count = min(surplus + _SPARE_CANDIDATES, _MAX_CANDIDATES)
        return heapq.nsmallest(count, replicas, key=lambda name: (replicas[name].load, name))

    def count_to_adopt(self, spec: DeploymentSpec) -> int | None:
        return self.observed.replicas

    def count_own(self) -> int:
        return 0

    def status(self, spec: DeploymentSpec) -> None:
        return None

    def rollout_view(self, spec: DeploymentSpec, target: int | None = None) -> None:
        return None

    def last_good(self) -> LastGood | None:
        return None

    def fold(self, event: Event, spec: DeploymentSpec, now: float) -> bool:
        if isinstance(event, CommandResult) and event.error is not None:
            self.failure = Condition("CommandFailed", self.failure.since if self.failure else now, quote(event.error))
        if not isinstance(event, ScaleObserved):
            return False
        urgent = self._actuator.silent(now) or event.unschedulable != self.observed.unschedulable
        self.observed = Fact(
            replicas=event.replicas, ready=event.ready, observed_at=now, unschedulable=event.unschedulable
        )
        self.readiness.record_message(event.message)
        self.readiness.update(self.target, self.observed, now)
        if event.replicas == self.target:
            self.differs_since, self.failure = inf, None
            return urgent
        return urgent or (self.target is not None and self.differs_since == inf)

    def reconcile(self, spec: DeploymentSpec, target: int | None, sources: MetricSources, tick: DeploymentTick) -> None:
        if target != self.target:
            self.target, self.sent_at, self.differs_since = target, tick.now, inf
            self.readiness.update(target, self.observed, tick.now)
        if target is not None and self.observed.replicas not in (None, target):
            self._correct_drift(spec, target, sources, tick)
        if spec.pool is not None or self.demand is not None:
            self._demand(spec, target, tick)
        if tick.now < (silent_at := self._actuator.silent_at):  # So that the stored status comes to say so.
            tick.requeue_at(silent_at)

    def retire(self, spec: DeploymentSpec, tick: DeploymentTick) -> bool:
        self._withdraw(tick)
        return True

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        found = [self.failure] if self.failure else []
        if not self._actuator.silent(now):
            found += self.readiness.conditions(self.observed, spec.rollout.start_timeout, now)
        elif spec.mode == "active":
            observed_at = self.observed.observed_at
            said = (
                "has never reported"
                if observed_at is None
                else f"last reported {format_duration(now - observed_at)} ago"
            )
            found.append(self._actuator.condition(f"The actuator {said}, so what runs is unknown."))
        return found

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]:
        if self.differs_since < inf:
            what = f"the platform to go from {self.observed.replicas} to {self.target}, before ordering it again"
            return [Wait(what, self._repeat_at(now))]
        if self.target is not None and self.observed.ready is not None and self.observed.ready < self.target:
            return [Wait(f"{self.target - self.observed.ready} of {self.target} replicas to become ready")]
        return []

    @property
    def _actuator(self) -> ActuatorHealth:
        return ActuatorHealth(self.observed.observed_at, self.created_at)

    def _repeat_at(self, now: float) -> float:
        wait_s = _REPEAT_WHILE_SILENT_S if self._actuator.silent(now) else _REPEAT_S
        return max(self.differs_since, self.sent_at) + wait_s

    def _correct_drift(self, spec: DeploymentSpec, target: int, sources: MetricSources, tick: DeploymentTick) -> None:
        self.differs_since = min(self.differs_since, tick.now)
        if tick.now >= self._repeat_at(tick.now):
            if tick.in_grace_period:
                return
            lasted = format_duration(tick.now - self.differs_since)
            detail = f"The platform has run {self.observed.replicas} instead of {target} for {lasted}."
            header = tick.next_header("drift")
            idle = self.least_loaded(spec, sources, (self.observed.replicas or 0) - target, tick.now)
            tick.send_command(
                Scale(**header, replicas=target, previous=target, control="count", detail=detail, least_loaded=idle)
            )
            self.sent_at = tick.now
        tick.requeue_at(self._repeat_at(tick.now))

    def _demand(self, spec: DeploymentSpec, target: int | None, tick: DeploymentTick) -> None:
        if self.demand is not None and self.demand.pool != spec.pool:
            self._withdraw(tick)
        if spec.pool is None:
            return
        if target is not None:
            bundles = _bundles(spec, target)
        elif self.demand is not None:  # With no target, what runs still needs its room.
            bundles = self.demand.bundles
        else:  # A deployment that never left shadow mode buys nothing.
            return
        if self.demand is None or self.demand.bundles != bundles or tick.now >= self._demand_again_at(self.demand):
            self.demand = self._tell(spec.pool, bundles, tick)
        tick.requeue_at(self._demand_again_at(self.demand))

    def _demand_again_at(self, demand: Demand) -> float:
        """Soon at first, because the pool may have been applied a moment after the app."""
        return demand.ts + min(max(demand.ts - self.created_at, 2.0), RESEND_S)

    def _withdraw(self, tick: DeploymentTick) -> None:
        if self.demand is not None:
            self._tell(self.demand.pool, [], tick)
            self.demand = None

    def _tell(self, pool: str, bundles: list[Bundle], tick: DeploymentTick) -> Demand:
        requester = f"{self.app}/{self.deployment}"
        demand = Demand(ts=tick.now, pool=pool, requester=requester, bundles=bundles, seq=tick.next_seq())
        tick.send_message(demand)
        return demand


def _bundles(spec: DeploymentSpec, replicas: int) -> list[Bundle]:
    """The room that the replicas need. A group that states only its roles' resources needs a bundle for each member."""
    if any(spec.resources.values()):
        return [Bundle(resources=spec.resources, count=replicas)]
    return [
        Bundle(resources=role.resources, count=min(replicas * role.count, MAX_COUNT)) for role in spec.roles.values()
    ]
