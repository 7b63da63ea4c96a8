"""One deployment: its sources feed a goal, and its control carries the target out."""

from math import inf

from msgspec import Struct, field
from msgspec.structs import replace

from setpoint.core.base.actuator_health import ObserveError
from setpoint.core.base.tick_context import DeploymentTick, TickContext
from setpoint.core.controllers.config.sync import ConfigSync, check_config
from setpoint.core.controllers.protocol import StoredController, new_controller
from setpoint.core.metrics.aggregation import MetricSources
from setpoint.core.metrics.history import ChartHistory
from setpoint.core.policies.registry import new_policy
from setpoint.core.target.recommender import Recommender
from setpoint.core.target.resolver import TargetChange, TargetResolver
from setpoint.core.target.schedules import bounds_at
from setpoint_schemas.accepted import LastGood, Pinned
from setpoint_schemas.commands import Scale
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import (
    CommandResult,
    ConfigObserved,
    Event,
    Metric,
    ObserveResult,
    Pin,
    ReplicaStatus,
    RolloutRetry,
)
from setpoint_schemas.policies import DeploymentPolicySpec
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Decision

_KEPT_DECISIONS = 8


class Deployment(Struct):
    app: str
    name: str
    spec: DeploymentSpec
    goal: TargetResolver
    control: StoredController
    due: float
    signals: MetricSources = field(default_factory=MetricSources)
    config: ConfigSync = field(default_factory=ConfigSync)
    trend: ChartHistory = field(default_factory=ChartHistory)
    target: int | None = None
    limited_by: str | None = None
    decisions: list[Decision] = []
    retiring: bool = False
    dozing: bool = True  # Its last turn left it at zero or without a fresh source, so a metric may be urgent.
    sight: ObserveError = field(default_factory=ObserveError)

    @classmethod
    def new(
        cls, app: str, name: str, spec: DeploymentSpec, policy: DeploymentPolicySpec | None, now: float
    ) -> "Deployment":
        goal = TargetResolver(Recommender(policy, new_policy(policy), due=now), bounds_at(spec, now), created_at=now)
        deployment = cls(app, name, spec, goal, new_controller(spec.control, app, name, now), due=now)
        deployment.apply(spec, policy, now)
        return deployment

    def check(self, spec: DeploymentSpec) -> None:
        check_config(None if self.retiring else self.spec, spec)
        if spec.control == self.spec.control:
            self.control.check(spec)
        elif not self.control.empty:
            raise Refused(
                "control: it cannot change while replicas or a pool's room are held; drop the deployment first"
            )

    def check_request(self, event: Pin | RolloutRetry) -> None:
        self.control.check_request(event)

    def apply(self, spec: DeploymentSpec, policy: DeploymentPolicySpec | None, now: float) -> None:
        goal, takes_control = self.goal, self.retiring or (self.spec.mode, spec.mode) == ("shadow", "active")
        if spec.control != self.spec.control:
            self.control = new_controller(spec.control, self.app, self.name, now)
            self._start_again(now)
        if self.retiring:  # As if it had already been forgotten.
            goal.pin, self.config = None, ConfigSync()
        if takes_control:
            goal.takes_over = not self.retiring
            self._start_again(now)
        self.control.apply(spec, now)
        if spec.workload != self.spec.workload:  # It may now be no actuator's, and then none would say so.
            self.sight = ObserveError()
        goal.advisor.apply(policy, now)
        goal.set_bounds(spec, now)
        self.spec, self.due, self.retiring = spec, now, False

    def recover(self, pin: Pinned | None, last_good: LastGood | None) -> None:
        """The state was lost, and this is all that was kept beside the spec."""
        self.goal.takes_over, self.goal.pin = True, pin
        self.config.recover(self.spec)
        self.control.recover(last_good)

    def measure(self, metric: Metric, now: float) -> bool:
        """The hot path. Returns whether it calls for a tick."""
        signals, name = self.signals, metric.source
        source = signals.sources.get(name) or signals.admit(name, name in self.control, self.spec, now)
        if not signals.take(metric, source, now) or not self.dozing:
            return False
        goal = self.goal
        if goal.advisor.due == inf or (goal.wakes_on_load and source.shows_work):
            goal.advisor.due = self.due = min(goal.advisor.due, now)
            return True
        return False

    def fold(self, event: Event, now: float) -> bool:
        """Returns whether it calls for a tick."""
        if isinstance(event, Pin):
            pin = None if event.replicas is None else Pinned(replicas=event.replicas, since=now, until=event.until)
            self.goal.set_pin(pin, now)
            return True
        if isinstance(event, ObserveResult):
            self.sight.record(event, now)
            return False
        if isinstance(event, ReplicaStatus):
            self.signals.note_replica(event.replica, self.spec, now, ended=event.status in ("stopped", "failed"))
        urgent = isinstance(event, ConfigObserved | CommandResult) and self.config.fold(event, self.spec, now)
        return self.control.fold(event, self.spec, now) or urgent or self.goal.base is None

    def begin(self, owner_tick: TickContext) -> DeploymentTick:
        spec = self.spec
        tick = owner_tick.for_deployment(self.name, spec.workload, spec.stale_after)
        self.goal.keep_time(spec, tick)
        return tick

    def aim(self, tick: DeploymentTick) -> None:
        """Sets the target, where no other deployment has a say in it."""
        if self.goal.base is None and (first := self.start(tick)) is not None:
            self.set_target(first, tick)
        if (proposal := self.propose(tick)) is not None:
            self.set_target(proposal, tick)

    def start(self, tick: DeploymentTick) -> TargetChange | None:
        fact = self.control.fact()
        fact = replace(fact, replicas=self.control.count_to_adopt(self.spec))
        return self.goal.start(self.spec, fact, tick)

    def propose(self, tick: DeploymentTick) -> TargetChange | None:
        return self.goal.propose(self.spec, self.signals, self.control.fact(), tick)

    def set_target(self, proposal: TargetChange, tick: DeploymentTick) -> None:
        if proposal.reason != "bounds" or proposal.limited_by or self.limited_by == "pin":
            self.limited_by = proposal.limited_by
        if (replicas := proposal.replicas) == self.target:
            return
        previous = self.control.fact().replicas if self.target is None else self.target
        reason, detail = proposal.reason, f"{proposal.detail}."
        self.target, self.trend.due = replicas, tick.now
        self.decisions = [
            *self.decisions[1 - _KEPT_DECISIONS :],
            Decision(tick.now, replicas, previous, reason, detail),
        ]
        if self.spec.mode == "active":
            tick.send_command(
                Scale(
                    **tick.next_header(reason),
                    replicas=replicas,
                    previous=previous,
                    control=self.spec.control,
                    detail=detail,
                )
            )

    def act(self, tick: DeploymentTick) -> bool:
        """Ends the turn. Returns whether its last good version has changed."""
        spec, control, advisor = self.spec, self.control, self.goal.advisor
        active, last_good = spec.mode == "active", control.last_good()
        control.reconcile(spec, self.target if active else None, self.signals, tick)
        if active:
            self.config.reconcile(spec, tick)
        if tick.now >= self.trend.due or advisor.due == inf:
            self.trend.add(tick.now, advisor.reading, self.target, control.fact().ready)
        self.due, self.dozing = tick.due, not self.goal.base or advisor.due == inf
        return control.last_good() != last_good

    def retire(self, tick: DeploymentTick) -> bool:
        """Returns whether it may be forgotten. In shadow mode nothing is stopped, so that is at once."""
        ended = self.control.retire(self.spec, tick)
        self.due = tick.due
        return ended

    def _start_again(self, now: float) -> None:
        self.goal.base = self.target = None
        self.goal.advisor.policy.interrupt()
        self.goal.advisor.due = now
