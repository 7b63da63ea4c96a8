"""One deployment: its metrics set a target, and its controller carries the target out."""

from math import inf
from typing import Literal

from msgspec import Struct, field

from setpoint.core.apps.budget import Budget, want_of
from setpoint.core.base import stored_names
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
from setpoint_schemas.events import CommandResult, ConfigObserved, Event, Metric, ObserveResult, Pin, ReplicaStatus
from setpoint_schemas.messages import BudgetGrant
from setpoint_schemas.policies import DeploymentPolicySpec
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Decision

MetricOutcome = Literal["taken", "urgent", "outdated", "excess"]  # An urgent metric was taken, and calls for a tick.

_KEPT_DECISIONS = 8
_THINNED_REPORTS = 4  # How many of a source's reports are still read in each `stale_after`, while a worker is behind.


class Deployment(Struct, rename=stored_names.DEPLOYMENT):
    """One scaled service. At a tick its app calls `start_tick`, `compute_target` and `reconcile`, in that order."""

    app: str
    name: str
    spec: DeploymentSpec
    resolver: TargetResolver
    controller: StoredController
    due: float
    sources: MetricSources = field(default_factory=MetricSources)
    config: ConfigSync = field(default_factory=ConfigSync)
    history: ChartHistory = field(default_factory=ChartHistory)
    target: int | None = None
    limited_by: str | None = None
    decisions: list[Decision] = []
    retiring: bool = False
    wake_on_metric: bool = True  # The target is zero, or no source is fresh, so a metric may call for a tick.
    observe_error: ObserveError = field(default_factory=ObserveError)
    budget: Budget = field(default_factory=Budget)
    at_max_since: float = inf

    @classmethod
    def new(
        cls, app: str, name: str, spec: DeploymentSpec, policy: DeploymentPolicySpec | None, now: float
    ) -> "Deployment":
        recommender = Recommender(policy, new_policy(policy), due=now)
        resolver = TargetResolver(recommender, bounds_at(spec, now), created_at=now)
        deployment = cls(app, name, spec, resolver, new_controller(spec.control, app, name, now), due=now)
        deployment.budget.join(_budget_pool(spec))
        deployment.apply(spec, policy, now)
        return deployment

    @property
    def wanted(self) -> int | None:
        """What the target would be if the pool had room."""
        return self.budget.wanted.replicas if self.budget.wanted else self.target

    @property
    def at_max(self) -> bool:
        """Whether `max_replicas` or the app's `max_total` holds the target below what the policy wants."""
        capped = self.target == self.resolver.bounds.high or self.limited_by == "max_total"
        return capped and not self.resolver.spills_over and self.resolver.wanted(self.spec) > (self.target or 0)

    def check(self, spec: DeploymentSpec) -> None:
        """Raises `Refused` if `spec` may not follow the present one."""
        check_config(None if self.retiring else self.spec, spec)
        if spec.control == self.spec.control:
            self.controller.check(spec)
        elif not self.controller.empty:
            raise Refused(
                "control: it cannot change while replicas or a pool's room are held; drop the deployment first"
            )

    def apply(self, spec: DeploymentSpec, policy: DeploymentPolicySpec | None, now: float) -> None:
        resolver = self.resolver
        if spec.control != self.spec.control:
            self.controller = new_controller(spec.control, self.app, self.name, now)
            self._clear_target(now)
        if self.retiring:  # The deployment starts again as if it had already been forgotten.
            resolver.pin, self.config = None, ConfigSync()
        if self.retiring or (self.spec.mode, spec.mode) == ("shadow", "active"):
            resolver.takes_over = not self.retiring
            self._clear_target(now)
        if self.retiring or spec.control != self.spec.control or _budget_pool(spec) != _budget_pool(self.spec):
            self.budget.join(_budget_pool(spec))
            resolver.held_back = False
        self.controller.apply(spec, now)
        if spec.workload != self.spec.workload:  # No actuator may watch the new workload, so none would clear an error.
            self.observe_error = ObserveError()
        resolver.recommender.apply(policy, now)
        resolver.spills_over, resolver.shared = False, None
        resolver.set_bounds(spec, now)
        self.spec, self.due, self.retiring = spec, now, False

    def recover(self, pin: Pinned | None, last_good: LastGood | None) -> None:
        """Starts again after the state was lost, from the two things that are kept beside the spec."""
        self.resolver.takes_over, self.resolver.pin = True, pin
        self.config.recover(self.spec)
        self.controller.recover(last_good)

    def fold_metric(self, metric: Metric, first_at: float, now: float) -> MetricOutcome:
        """Records a metric, which is as old as its first append at `first_at`. This is the hot path."""
        sources, spec, name = self.sources, self.spec, metric.source
        if metric.gone:
            sources.end(metric, spec, now)
            return "taken"
        source = sources.by_name.get(name)
        if first_at < now and (first_at <= now - spec.stale_after or (source and first_at < source.received_at)):
            return "outdated"
        if source is None and (source := sources.add(name, name in self.controller, spec, first_at)) is None:
            return "excess"
        if not sources.record(metric, source, spec, first_at):
            return "outdated"
        if not self.wake_on_metric:
            return "taken"
        recommender = self.resolver.recommender
        if recommender.due == inf or (self.resolver.wakes_on_load and source.shows_work):
            recommender.due = self.due = min(recommender.due, now)
            return "urgent"
        return "taken"

    def heard_lately(self, source: str, now: float) -> bool:
        """Whether a source's last report is so recent that a worker which is behind can do without this one."""
        known = self.sources.by_name.get(source)
        return known is not None and now - known.received_at < self.spec.stale_after / _THINNED_REPORTS

    def fold(self, event: Event, now: float) -> bool:
        """Records any other event, and returns whether it calls for a tick."""
        if isinstance(event, Pin):
            pin = None if event.replicas is None else Pinned(replicas=event.replicas, since=now, until=event.until)
            self.resolver.set_pin(pin, now)
            return True
        if isinstance(event, ObserveResult):
            self.observe_error.record(event, now)
            return False
        if isinstance(event, BudgetGrant):
            if changed := self.budget.record(event):
                self.controller.fold(event, self.spec, now)
            return changed
        if isinstance(event, ReplicaStatus):
            self.sources.mark_replica(event.replica, self.spec, now, ended=event.status in ("stopped", "failed"))
        urgent = isinstance(event, ConfigObserved | CommandResult) and self.config.fold(event, self.spec, now)
        return self.controller.fold(event, self.spec, now) or urgent or self.resolver.base is None

    def start_tick(self, app_tick: TickContext) -> DeploymentTick:
        spec = self.spec
        tick = app_tick.for_deployment(self.name, spec.workload, spec.stale_after)
        self.resolver.start_tick(spec, tick)
        return tick

    def compute_target(self, tick: DeploymentTick) -> None:
        """Sets the target of a deployment that no allocator has a say in."""
        if self.resolver.base is None and (change := self.first_target(tick)) is not None:
            self.set_target(change, tick)
        if (change := self.next_target(tick)) is not None:
            self.set_target(change, tick)

    def first_target(self, tick: DeploymentTick) -> TargetChange | None:
        return self.resolver.first_target(self.spec, self.controller.count_to_adopt(self.spec), tick)

    def next_target(self, tick: DeploymentTick) -> TargetChange | None:
        return self.resolver.next_target(self.spec, self.sources, self.controller.fact(), tick)

    def set_target(self, change: TargetChange, tick: DeploymentTick) -> None:
        """Moves the target as far toward `change` as the budget allows."""
        if _budget_pool(self.spec) is None:
            self._move_target(change, tick)
        else:
            self.budget.want(change)
            self._follow_budget(tick)

    def _follow_budget(self, tick: DeploymentTick) -> None:
        pinned = self.resolver.pin is not None
        running = self.controller.count_to_adopt(self.spec) if self.target is None else None
        if (change := self.budget.allowed(self.target, running, pinned, tick.now)) is not None:
            self._move_target(change, tick)
        self.resolver.held_back = self.budget.short_since is not None

    def _ask_pool(self, tick: DeploymentTick) -> None:
        spec, resolver = self.spec, self.resolver
        want = want_of(spec, self.controller.last_good(), self.wanted, resolver.bounds.low, resolver.pin is not None)
        held = (self.controller.count_to_adopt(spec) or 0) if self.target is None else self.target
        self.budget.ask(self.app, self.name, want, self.target, held, tick)

    def _move_target(self, change: TargetChange, tick: DeploymentTick) -> None:
        """Records a new target and sends its `scale` command. Only here does a decision's sentence get built."""
        if change.reason != "bounds" or change.limited_by or self.limited_by in ("pin", "budget"):
            self.limited_by = change.limited_by
        if (replicas := change.replicas) == self.target:
            return
        previous = self.controller.fact().replicas if self.target is None else self.target
        decision = Decision(tick.now, replicas, previous, change.reason, f"{change.detail}.")
        self.target, self.history.due = replicas, tick.now
        self.decisions = [*self.decisions[1 - _KEPT_DECISIONS :], decision]
        if self.spec.mode == "active":
            header, control = tick.next_header(change.reason), self.spec.control
            idle = self.controller.least_loaded(self.spec, self.sources, (previous or 0) - replicas, tick.now)
            tick.send_command(
                Scale(
                    **header,
                    replicas=replicas,
                    previous=previous,
                    control=control,
                    detail=decision.detail,
                    least_loaded=idle,
                )
            )

    def reconcile(self, tick: DeploymentTick) -> bool:
        """Carries the target and the config out. Returns whether the last good version has changed."""
        spec, controller, recommender = self.spec, self.controller, self.resolver.recommender
        active, last_good = spec.mode == "active", controller.last_good()
        if self.budget.sent is not None:
            self.budget.leave_other_pool(tick)
        if (pool := _budget_pool(spec)) is not None:
            self.budget.pool = pool  # State from a release without budgets names none.
            self._follow_budget(tick)
            self._ask_pool(tick)
        controller.reconcile(spec, self.target if active else None, self.sources, tick)
        if active:
            self.config.reconcile(spec, tick)
        if tick.now >= self.history.due or recommender.due == inf:
            self.history.add(tick.now, recommender.reading, self.target, controller.fact().ready, recommender.metrics)
        self.at_max_since = min(self.at_max_since, tick.now) if self.at_max else inf
        self.due, self.wake_on_metric = tick.due, not self.resolver.base or recommender.due == inf
        return controller.last_good() != last_good

    def retire(self, tick: DeploymentTick) -> bool:
        """Stops what a dropped deployment has started. Returns whether the deployment may be forgotten."""
        if ended := self.controller.retire(self.spec, tick):
            self.budget.join(None)
            self.budget.leave_other_pool(tick)
        self.due = tick.due
        return ended

    def _clear_target(self, now: float) -> None:
        self.resolver.base = self.target = self.budget.wanted = None
        self.resolver.recommender.policy.reset_windows()
        self.resolver.recommender.due = now


def _budget_pool(spec: DeploymentSpec) -> str | None:
    """The pool whose budget applies. A deployment in shadow mode takes no room."""
    return spec.pool if spec.mode == "active" else None
