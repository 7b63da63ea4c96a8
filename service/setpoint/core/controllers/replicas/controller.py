"""The controller for `control: replicas`. The `Controller` protocol describes its public methods."""

from functools import partial
from math import inf

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.base.actuator_health import ActuatorHealth, InventoryTracker
from setpoint.core.base.tick_context import COMMAND_LIFETIME_S, DeploymentTick
from setpoint.core.controllers.config.tree import same
from setpoint.core.controllers.readiness import Readiness
from setpoint.core.controllers.replicas import status
from setpoint.core.controllers.replicas.actions import ReplicaActions
from setpoint.core.controllers.replicas.classification import BUDGETED, KEPT, RolloutView
from setpoint.core.controllers.replicas.lifecycle import LIVE, Replica, is_own_id
from setpoint.core.controllers.replicas.state import ReplicaSetState
from setpoint.core.metrics.aggregation import MetricSources
from setpoint_schemas.accepted import LastGood
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.errors import refusal
from setpoint_schemas.events import CommandResult, Event, Inventory, Pin, ReplicaStatus, RolloutRetry
from setpoint_schemas.messages import BudgetGrant, PlacementPage
from setpoint_schemas.replica_status import FleetStatus
from setpoint_schemas.spec_parser import MAX_MANAGED_REPLICAS
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact
from setpoint_schemas.values import Opaque

CATCH_UP_S = 60.0  # Nothing times out for this long after an actuator comes back, while its reports arrive.


class ReplicaController(Struct, tag="replicas", rename=stored_names.REPLICA_CONTROLLER):
    """Starts and stops a deployment's replicas one by one."""

    app: str
    deployment: str
    created_at: float
    replica_set: ReplicaSetState = field(default_factory=ReplicaSetState)
    inventories: InventoryTracker = field(default_factory=InventoryTracker)
    workload: Opaque = {}
    pool: str | None = None
    target: int = 0  # The last target for which every stop was sent. A lower one is a scale-down.
    requested_target: int = 0  # The last target for which every replica was requested. A higher one is a scale-up.
    reconciled_generation: int = -1  # The index's generation when nothing was left to do.
    needs_renumbering: bool = False  # A rolling update may have left ordinals above the target.
    observed_at: float | None = None
    unanswered_since: float = inf  # The time of the first start, for as long as no actuator has said anything.
    catching_up_until: float = -inf
    recovering: bool = False
    unreported: dict[str, None] | None = None  # While recovering: the ids in the last inventory that have no status.
    readiness: Readiness = field(default_factory=Readiness)

    def __post_init__(self) -> None:
        self.replica_set.claims.app, self.replica_set.claims.deployment = self.app, self.deployment

    def __contains__(self, replica: str) -> bool:
        return replica in self.replica_set.index.replicas

    @property
    def empty(self) -> bool:
        return not self.replica_set.index.replicas and self.replica_set.claims.empty and not self.awaiting_inventory

    @property
    def awaiting_inventory(self) -> bool:
        return self.recovering and self.unreported != {}

    def fact(self) -> Fact:
        if self.observed_at is None or self.awaiting_inventory:
            return Fact(replicas=None, ready=None, observed_at=None)
        index = self.replica_set.index
        return Fact(
            replicas=index.count(*LIVE),
            ready=index.count("ready"),
            observed_at=self.observed_at,
            unschedulable=index.count("unschedulable"),
        )

    def least_loaded(self, spec: DeploymentSpec, sources: MetricSources, surplus: int, now: float) -> list[str]:
        return []

    def last_good(self) -> LastGood | None:
        return self.replica_set.versions.last_good(self.needs_renumbering)

    def recover(self, last_good: LastGood | None) -> None:
        """Holds every command back until all that runs has been reported, or the owner's recovery ends."""
        self.recovering = True
        if last_good is not None:
            self.replica_set.versions.recover(last_good)
            self.needs_renumbering = last_good.untidy

    def check(self, spec: DeploymentSpec) -> None:
        index = self.replica_set.index
        self.replica_set.versions.check(spec, index.versions())
        if same(spec.workload, self.workload):
            return
        if self.awaiting_inventory:
            raise refusal("workload", "it cannot change while what runs there is unknown; wait for the actuator")
        if any(replica.seen and self._owns(replica) for replica in index.replicas.values()):
            cause = "changing it would strand the running replicas; pin them to 0 first, or rename the deployment"
            raise refusal("workload", cause)

    def check_request(self, request: Pin | RolloutRetry) -> None:
        if isinstance(request, Pin) and (request.replicas or 0) > MAX_MANAGED_REPLICAS:
            raise refusal("replicas", f"the limit under `control: replicas` is {MAX_MANAGED_REPLICAS}")

    def apply(self, spec: DeploymentSpec, now: float) -> None:
        index, versions = self.replica_set.index, self.replica_set.versions
        versions.apply(spec, set(versions.health) if self.awaiting_inventory else index.versions(), now)
        if spec.pool != self.pool:
            self.replica_set.platform_places = False
            for replica in list(index.replicas.values()):
                if replica.state == "placing":
                    self.replica_set.remove(replica)
                elif replica.leaving is None:
                    index.set_leaving(replica, "pool_changed")
        self.workload, self.pool = spec.workload, spec.pool
        index.mark_changed()

    def fold(self, event: Event, spec: DeploymentSpec, now: float) -> bool:
        replica_set, index = self.replica_set, self.replica_set.index
        before = index.generation, self.awaiting_inventory
        if isinstance(event, ReplicaStatus | Inventory | CommandResult):
            self.unanswered_since = inf
        match event:
            case ReplicaStatus():
                self.observed_at = now
                replica_set.record_status(event, spec, now)
                self.readiness.record_message(event.message if event.unschedulable else None)
                if self.unreported:
                    self.unreported.pop(event.replica, None)
            case Inventory():
                self._record_inventory(event, now)
            case CommandResult():
                replica_set.record_result(event, now)
            case PlacementPage():
                replica_set.record_placements(event, now)
                return True
            case BudgetGrant() if event.kind != "missing":
                replica_set.record_pool_kind(event.pool, event.kind == "fixed")
            case RolloutRetry():
                replica_set.versions.retry(now)
                index.mark_changed()
        return (index.generation, self.awaiting_inventory) != before

    def reconcile(self, spec: DeploymentSpec, target: int | None, sources: MetricSources, tick: DeploymentTick) -> None:
        """With no target, no command is sent, nothing times out, and replicas that were never started are dropped."""
        self._end_recovery_if_due(tick)
        index, actions = self.replica_set.index, ReplicaActions(self.replica_set, spec, tick)
        if target is None:
            while (replica := index.longest_waiting("placing")) is not None:
                self.replica_set.remove(replica)
        elif not self.recovering:
            self._enforce_time_limits(actions)
            if index.generation != self.reconciled_generation or target != self.target:
                self._converge(actions, target, sources)
                self._enforce_time_limits(actions)  # This sets the timers of the commands that were just sent.
            if self.observed_at is None and index.count("requested"):
                self.unanswered_since = min(self.unanswered_since, tick.now)
        self._update_readiness(spec, target, tick.now)
        self.replica_set.claims.send(tick)

    def retire(self, spec: DeploymentSpec, tick: DeploymentTick) -> bool:
        if spec.mode == "shadow":  # Nothing is stopped in shadow mode.
            return True
        self._end_recovery_if_due(tick)
        actions = ReplicaActions(self.replica_set, spec, tick)
        self.target = self.requested_target = 0
        view = actions.view(0)
        for replica in view.highest(view.active):
            if actions.defer_if_full():
                break
            if self._owns(replica):
                actions.stop(replica, "deleted")
            else:
                self.replica_set.remove(replica)
        self._enforce_time_limits(actions)
        self._update_readiness(spec, None, tick.now)
        self.replica_set.claims.send(tick)
        return self.empty

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        found = list(status.conditions(self.replica_set, self._actuator, now))
        if self._actuator.silent(now):
            return found
        readiness = self.readiness.conditions(self.fact(), spec.rollout.start_timeout, now)
        return list({each.type: each for each in found + readiness}.values())

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]:
        if self.awaiting_inventory:
            return [Wait("the actuator to report all that runs, after state was lost")]
        return list(status.waits(self.replica_set, spec, paused=self._actuator.stopped_reporting(now), now=now))

    def status(self, spec: DeploymentSpec) -> FleetStatus:
        return status.status(self.replica_set, self.rollout_view(spec))

    def count_own(self) -> int:
        replicas = self.replica_set.index.replicas.values()
        return sum(self._owns(replica) and replica.state not in ("placing", "stopping") for replica in replicas)

    def count_to_adopt(self, spec: DeploymentSpec) -> int | None:
        """The live replicas, less a rollout's surge and those that are being replaced."""
        if not (live := self.fact().replicas):
            return live
        view = self.rollout_view(spec, self.replica_set.index.count("ready"))
        budgeted, outdated, new = view.count(*BUDGETED), view.count("outdated"), view.count("current")
        if view.blue_green:
            return budgeted - min(outdated, new)
        surge = min(view.surge, view.count("current", ready=False)) if outdated else 0
        return max(budgeted - surge, view.count(*BUDGETED, "moving", ready=True))

    def rollout_view(self, spec: DeploymentSpec, target: int | None = None) -> RolloutView:
        index, versions = self.replica_set.index, self.replica_set.versions
        return RolloutView(index, versions, spec, self.target if target is None else target)

    @property
    def _actuator(self) -> ActuatorHealth:
        return ActuatorHealth(self.inventories.received_at, self.unanswered_since)

    def _owns(self, replica: Replica) -> bool:
        return is_own_id(self.app, self.deployment, replica.id)

    def _update_readiness(self, spec: DeploymentSpec, target: int | None, now: float) -> None:
        """A rollout may keep `max_unavailable` replicas out of service for as long as it lasts."""
        fact = self.fact()
        if target is not None and (fact.ready or 0) < target and (view := self.rollout_view(spec, target)).updating:
            target -= view.unavailable
        self.readiness.update(target, fact, now)

    def _end_recovery_if_due(self, tick: DeploymentTick) -> None:
        if self.recovering and not (self.awaiting_inventory and tick.recovering):
            self.recovering, self.unreported = False, None

    def _record_inventory(self, inventory: Inventory, now: float) -> None:
        index = self.replica_set.index
        if self._actuator.stopped_reporting(now):
            self.catching_up_until = now + CATCH_UP_S
            index.mark_changed()
        expected = (replica.id for replica in index.replicas.values() if _should_be_listed(replica, inventory, now))
        if (diff := self.inventories.record(inventory, expected, now)) is None:
            return
        self.observed_at = now
        self.replica_set.record_inventory(diff, inventory.ts, now)
        if self.recovering:
            self.unreported = dict.fromkeys(sorted(diff.listed - index.replicas.keys()))

    def _enforce_time_limits(self, actions: ReplicaActions) -> None:
        tick, actuator = actions.tick, self._actuator
        if actuator.stopped_reporting(tick.now):
            return
        if actuator.reported_at is not None:
            tick.requeue_at(actuator.silent_at)
        if tick.now < self.catching_up_until:
            tick.requeue_at(self.catching_up_until)
        else:
            actions.detect_stalled_trial()
            actions.stop_overdue(unseen_is_failure=actuator.reported_at is None)

    def _converge(self, actions: ReplicaActions, target: int, sources: MetricSources) -> None:
        """Takes the next step toward the target: rolls back if that is due, then stops, starts and promotes."""
        tick, versions = actions.tick, self.replica_set.versions
        limit = actions.spec.rollout.rollback_after
        if not self._actuator.stopped_reporting(tick.now) and versions.roll_back_if_due(limit, tick.now):
            self.needs_renumbering = False
        self._renumber_if_due(actions.view(target))
        if not tick.in_grace_period:
            loads = partial(sources.replica_loads, actions.spec, tick.now)
            actions.stop_unwanted(target, loads, shrinking=target < self.target)
            if not actions.deferred:
                self.target = target
        actions.start_missing(target, growing=target > self.requested_target)
        view = actions.view(target)
        self.requested_target = min(max(self.requested_target, view.count(*BUDGETED)), target)
        self._promote_if_proven(view)
        unfinished = actions.deferred or tick.in_grace_period
        self.reconciled_generation = -1 if unfinished else self.replica_set.index.generation

    def _renumber_if_due(self, view: RolloutView) -> None:
        """A surge takes ordinals above the target. Once the update is over, those replicas are replaced in the gaps."""
        index = self.replica_set.index
        if view.spec.rollout.ordinals != "dense" or view.blue_green:
            self.needs_renumbering = False
        elif view.count("outdated"):
            self.needs_renumbering = True
        elif self.needs_renumbering and len(index.replicas) == view.count(*KEPT, ready=True) == view.target:
            self._promote_if_proven(view)
            too_high = index.numbered_from(max(view.target, view.partition))
            for replica in too_high:
                index.set_leaving(replica, "renumber")
            self.needs_renumbering = bool(too_high)

    def _promote_if_proven(self, view: RolloutView) -> None:
        """A version becomes the good one once it alone serves, and each of its replicas that has a place is ready."""
        versions, ready = self.replica_set.versions, view.count("current", ready=True)
        alone = all(each.version == versions.wanted for each in view.active)
        complete = ready > 0 and ready + self.replica_set.index.count("placing", "unschedulable") >= view.target
        # A scale-down may leave a canary alone, but the ordinals below the partition still belong to the good version.
        canary = view.partition > 0 and view.spec.rollout.ordinals == "dense"
        if versions.fallback and alone and complete and not canary:
            versions.promote()


def _should_be_listed(replica: Replica, inventory: Inventory, now: float) -> bool:
    if replica.seen:
        return replica.seen_ts <= inventory.ts
    # A start that has expired will not be carried out any more, so its replica is either there or not coming.
    return replica.state != "placing" and now > replica.since + COMMAND_LIFETIME_S
