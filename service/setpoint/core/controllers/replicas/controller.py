"""The replicas of a deployment under `control: replicas`."""

from functools import partial
from math import inf

from msgspec import Struct, field

from setpoint.core.base.actuator_health import ActuatorHealth, InventoryTracker
from setpoint.core.base.tick_context import COMMAND_LIFETIME_S, DeploymentTick
from setpoint.core.controllers.config.tree import same
from setpoint.core.controllers.replicas import status
from setpoint.core.controllers.replicas.actions import ReplicaActions
from setpoint.core.controllers.replicas.classification import KEPT, STAYING, RolloutView, size
from setpoint.core.controllers.replicas.lifecycle import LIVE, Replica
from setpoint.core.controllers.replicas.names import started_by_us
from setpoint.core.controllers.replicas.state import ReplicaSetState
from setpoint.core.metrics.aggregation import MetricSources
from setpoint_schemas.accepted import LastGood
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.errors import refusal
from setpoint_schemas.events import CommandResult, Event, Inventory, Pin, ReplicaStatus, RolloutRetry
from setpoint_schemas.messages import PlacementPage
from setpoint_schemas.replica_status import FleetStatus
from setpoint_schemas.spec_parser import MAX_MANAGED_REPLICAS
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact
from setpoint_schemas.values import Opaque

CATCH_UP_S = 60.0  # For the reports of an actuator that has come back.


class ReplicaController(Struct, tag="replicas"):
    app: str
    deployment: str
    created_at: float
    books: ReplicaSetState = field(default_factory=ReplicaSetState)
    roll_call: InventoryTracker = field(default_factory=InventoryTracker)
    workload: Opaque = {}
    pool: str | None = None
    target: int = 0  # The last that every stop was ordered for.
    filled: int = 0  # The last that every replica was asked for.
    steered: int = -1  # The roster's edition when nothing was left to do.
    untidy: bool = False  # A rolling update may have left ordinals above the target.
    observed_at: float | None = None
    unanswered_since: float = inf  # The first start, for as long as no actuator has said anything at all.
    catching_up_until: float = -inf
    recovering: bool = False
    strangers: dict[str, None] | None = None  # While recovering: in the last inventory, but not yet described.

    def __post_init__(self) -> None:
        self.books.claims.app, self.books.claims.deployment = self.app, self.deployment

    def __contains__(self, replica: str) -> bool:
        """Whether this is a live replica."""
        return replica in self.books.roster.replicas

    @property
    def empty(self) -> bool:
        """Nothing is left to stop or to give back."""
        return not self.books.roster.replicas and self.books.claims.empty and not self.awaiting_inventory

    @property
    def awaiting_inventory(self) -> bool:
        """The state was lost, and some of what runs has yet to be reported."""
        return self.recovering and self.strangers != {}

    def fact(self) -> Fact:
        """Live and ready replicas, in constant time. Null before any report or inventory has come."""
        if self.observed_at is None or self.awaiting_inventory:
            return Fact(replicas=None, ready=None, observed_at=None)
        roster = self.books.roster
        return Fact(replicas=roster.count(*LIVE), ready=roster.count("ready"), observed_at=self.observed_at)

    def last_good(self) -> LastGood | None:
        """To be kept with the spec, and handed to `recover`."""
        return self.books.versions.last_good(self.untidy)

    def recover(self, last_good: LastGood | None) -> None:
        """The state was lost: do nothing until all that runs has been reported, or the recovery ends."""
        self.recovering = True
        if last_good is not None:
            self.books.versions.recover(last_good)
            self.untidy = last_good.untidy

    def check(self, spec: DeploymentSpec) -> None:
        """Raise `Refused` if this spec may not follow the earlier ones. The message starts with the field's name."""
        roster = self.books.roster
        self.books.versions.check(spec, roster.versions())
        if same(spec.workload, self.workload):
            return
        if self.awaiting_inventory:
            raise refusal("workload", "it cannot change while what runs there is unknown; wait for the actuator")
        if any(replica.seen and self._ours(replica.id) for replica in roster.replicas.values()):
            cause = "changing it would strand the running replicas; pin them to 0 first, or rename the deployment"
            raise refusal("workload", cause)

    def check_request(self, request: Pin | RolloutRetry) -> None:
        if isinstance(request, Pin) and (request.replicas or 0) > MAX_MANAGED_REPLICAS:
            raise refusal("replicas", f"the limit under `control: replicas` is {MAX_MANAGED_REPLICAS}")

    def apply(self, spec: DeploymentSpec, now: float) -> None:
        """Called for every accepted spec, the first included."""
        roster = self.books.roster
        versions = self.books.versions
        versions.apply(spec, set(versions.records) if self.awaiting_inventory else roster.versions(), now)
        if spec.pool != self.pool:
            for replica in list(roster.replicas.values()):
                if replica.state == "placing":
                    self.books.forget(replica)
                elif replica.leaving is None:
                    roster.change(replica, leaving="pool_changed")
        self.workload, self.pool = spec.workload, spec.pool
        roster.touch()

    def fold(self, event: Event, spec: DeploymentSpec, now: float) -> bool:
        """Returns whether it calls for a tick. Repeated and outdated reports have been filtered out."""
        books, was_blind, edition = self.books, self.awaiting_inventory, self.books.roster.edition
        if isinstance(event, ReplicaStatus | Inventory | CommandResult):
            self.unanswered_since = inf
        match event:
            case ReplicaStatus():
                self.observed_at = now
                books.take_status(event, spec, now)
                if self.strangers:
                    self.strangers.pop(event.replica, None)
            case Inventory():
                self._take_inventory(event, now)
            case CommandResult():
                books.take_result(event, now)
            case PlacementPage():
                books.take_placements(event, now)
                return True
            case RolloutRetry():
                books.versions.retry(now)
                books.roster.touch()
        return books.roster.edition != edition or was_blind != self.awaiting_inventory

    def reconcile(self, spec: DeploymentSpec, target: int | None, sources: MetricSources, tick: DeploymentTick) -> None:
        """With no target (shadow mode, or recovery before any report), send no command and time nothing out."""
        self._follow_recovery(tick)
        orders = ReplicaActions(self.books, spec, tick)
        if target is None:
            self._withdraw_claims()
        elif not self.recovering:
            self._time_out(orders)
            if self.books.roster.edition != self.steered or target != self.target:
                self._steer(orders, target, sources)
                self._time_out(orders)  # Sets the timers of what was just ordered.
            if self.observed_at is None and self.books.roster.count("requested"):
                self.unanswered_since = min(self.unanswered_since, tick.now)
        self.books.claims.send(tick)

    def retire(self, spec: DeploymentSpec, tick: DeploymentTick) -> bool:
        if spec.mode == "shadow":  # Nothing is stopped in shadow mode.
            return True
        self._follow_recovery(tick)
        books, orders = self.books, ReplicaActions(self.books, spec, tick)
        self.target = self.filled = 0
        census = orders.census(0)
        for replica in census.highest(census.active, size(census.active)):
            if not orders.has_room():
                break
            if self._ours(replica.id):
                orders.stop(replica, "deleted")
            else:
                books.forget(replica)
        self._time_out(orders)
        books.claims.send(tick)
        return self.empty

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        return list(status.conditions(self.books, self._actuator, now))

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]:
        if self.awaiting_inventory:
            return [Wait("the actuator to report all that runs, after state was lost")]
        return list(status.waits(self.books, spec, paused=self._actuator.stopped_reporting(now), now=now))

    def status(self, spec: DeploymentSpec) -> FleetStatus:
        return status.status(self.books, self.rollout_view(spec))

    def count_own(self) -> int:
        """How many a delete would stop."""
        replicas = self.books.roster.replicas.values()
        return sum(self._ours(replica.id) and replica.state not in ("placing", "stopping") for replica in replicas)

    def count_to_adopt(self, spec: DeploymentSpec) -> int | None:
        """The target that what runs would answer to. Neither surge nor a replica on its way out is demand."""
        if not (live := self.fact().replicas):
            return live
        census = self.rollout_view(spec, self.books.roster.count("ready"))
        staying, outdated, new = census.count(*STAYING), census.count("outdated"), census.count("current")
        if census.blue_green:
            return staying - min(outdated, new)
        surge = min(census.surge, census.count("current", ready=False)) if outdated else 0
        return max(staying - surge, census.count(*STAYING, "moving", ready=True))

    def rollout_view(self, spec: DeploymentSpec, target: int | None = None) -> RolloutView:
        return RolloutView(self.books.roster, self.books.versions, spec, self.target if target is None else target)

    @property
    def _actuator(self) -> ActuatorHealth:
        return ActuatorHealth(self.roll_call.received_at, self.unanswered_since)

    def _ours(self, replica: str) -> bool:
        return started_by_us(self.app, self.deployment, replica)

    def _follow_recovery(self, tick: DeploymentTick) -> None:
        if self.recovering and not (self.awaiting_inventory and tick.recovering):
            self.recovering, self.strangers = False, None

    def _take_inventory(self, inventory: Inventory, now: float) -> None:
        books, replicas = self.books, self.books.roster.replicas
        if self._actuator.stopped_reporting(now):
            self.catching_up_until = now + CATCH_UP_S
            books.roster.touch()
        expected = (replica.id for replica in replicas.values() if _expected(replica, inventory, now))
        if (roll := self.roll_call.record(inventory, expected, now)) is None:
            return
        self.observed_at = now
        books.take_roll(roll, inventory.ts, now)
        if self.recovering:
            self.strangers = dict.fromkeys(sorted(roll.listed - replicas.keys()))

    def _withdraw_claims(self) -> None:
        while (replica := self.books.roster.longest_waiting("placing")) is not None:
            self.books.forget(replica)

    def _time_out(self, orders: ReplicaActions) -> None:
        tick, actuator = orders.tick, self._actuator
        if actuator.stopped_reporting(tick.now):
            return
        if actuator.reported_at is not None:
            tick.requeue_at(actuator.silent_at)
        if tick.now < self.catching_up_until:
            tick.requeue_at(self.catching_up_until)
        else:
            orders.watch_trial()
            orders.time_out(blame_unseen=actuator.reported_at is None)

    def _steer(self, orders: ReplicaActions, target: int, sources: MetricSources) -> None:
        tick, versions = orders.tick, self.books.versions
        limit = orders.spec.rollout.rollback_after
        if not self._actuator.stopped_reporting(tick.now) and versions.roll_back_if_due(limit, tick.now):
            self.untidy = False
        self._track_rollout(orders.census(target))
        if not tick.in_grace_period:
            loads = partial(sources.replica_loads, orders.spec, tick.now)
            orders.stop_unwanted(target, loads, shrinking=target < self.target)
            if not orders.unfinished:
                self.target = target
        orders.start_lacking(target, growing=target > self.filled)
        census = orders.census(target)
        self.filled = max(min(self.filled, target), min(census.count(*KEPT, "outdated"), target))
        self._promote(census)
        self.steered = -1 if orders.unfinished or tick.in_grace_period else self.books.roster.edition

    def _track_rollout(self, census: RolloutView) -> None:
        """Surge takes ordinals above the target. Once all is calm, those replicas move down into the gaps."""
        roster, rollout = self.books.roster, census.spec.rollout
        if rollout.ordinals != "dense" or census.blue_green:
            self.untidy = False
        elif census.count("outdated"):
            self.untidy = True
        elif self.untidy and len(roster.replicas) == census.count(*KEPT, ready=True) == census.target:
            self._promote(census)
            displaced = roster.numbered_from(max(census.target, census.partition))
            for replica in displaced:
                roster.change(replica, leaving="renumber")
            self.untidy = bool(displaced)

    def _promote(self, census: RolloutView) -> None:
        """A version has proved itself once it alone serves, and all of it that has a place is ready."""
        versions, ready = self.books.versions, census.count("current", ready=True)
        alone = all(batch.kind.version == versions.wanted for batch in census.active)
        # A scale-down may leave a canary alone, but the ordinals below the partition still belong to the good version.
        canary = census.partition > 0 and census.spec.rollout.ordinals == "dense"
        if (
            versions.fallback
            and alone
            and not canary
            and ready
            and ready + self.books.roster.count("placing") >= census.target
        ):
            versions.promote()


def _expected(replica: Replica, inventory: Inventory, now: float) -> bool:
    if replica.seen:
        return replica.seen_ts <= inventory.ts
    # A start that has expired will not be carried out any more, so its replica is either there or not coming.
    return replica.state != "placing" and now > replica.since + COMMAND_LIFETIME_S
