"""What is known of a deployment's replicas, and how each report changes that."""

from math import inf

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.base.actuator_health import InventoryDiff
from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.controllers.replicas.index import ReplicaIndex
from setpoint.core.controllers.replicas.lifecycle import TRANSITIONS, Leaving, Replica, Trigger
from setpoint.core.controllers.replicas.placement_requests import PlacementRequests, Requirements
from setpoint.core.controllers.replicas.versions import Versions
from setpoint_schemas.commands import ReplicaStart
from setpoint_schemas.events import CommandResult, ReplicaStatus
from setpoint_schemas.messages import PlacementPage
from setpoint_schemas.replica_status import ReplicaFailure
from setpoint_schemas.spec_parser import MAX_MANAGED_REPLICAS
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import Market

FAILURES_KEPT = 10
_MAX_MESSAGE_CHARS = 300
MAX_ADOPTED = 3 * MAX_MANAGED_REPLICAS  # Past this many replicas, reports of unknown ones are ignored.


class ReplicaSetState(Struct, rename=stored_names.REPLICA_SET_STATE):
    """The replicas, their versions and their claims, kept consistent with each other."""

    claims: PlacementRequests = field(default_factory=PlacementRequests)
    index: ReplicaIndex = field(default_factory=ReplicaIndex)
    versions: Versions = field(default_factory=Versions)
    placed: dict[str, None] = {}  # The replicas that have a place and are yet to be started, oldest first.
    failures: list[ReplicaFailure] = []  # The latest few, for the status.
    vanished: dict[str, float] = {}  # The `ts` of the inventory that ended each, so that no older report revives it.
    platform_places: bool = False  # The pool is a fixed one, which has no instances to place replicas on.

    def transition(self, replica: Replica, trigger: Trigger, now: float) -> None:
        state = TRANSITIONS.get((replica.state, trigger))
        if state == "gone":
            self.remove(replica)
        elif state is not None:
            with self.index.updating(replica):
                if replica.state == "unschedulable":  # The wait for room is no part of `start_timeout`.
                    replica.commanded_at = now
                replica.state, replica.since = state, now
                if state == "ready":
                    self.versions.record_ready(replica.version, now - replica.commanded_at if replica.command else None)
                    if replica.command is not None:
                        self._excuse_version(replica, now)
                    replica.command = None

    def remove(self, replica: Replica) -> None:
        self.index.remove(replica)
        self.claims.release(replica.id)
        self.placed.pop(replica.id, None)

    def requirements(self, spec: DeploymentSpec, version: str, market: Market | None) -> Requirements | None:
        """What a replica of that version needs from the pool, or None if no pool places replicas."""
        if spec.pool is None or self.platform_places:
            return None
        revision = self.versions.health.get(version, self.versions.health[self.versions.wanted]).revision
        covered = market == "spot" and spec.spot is not None and spec.spot.fallback
        return Requirements.of(spec.pool, revision.resources, revision.roles, market, covered=covered)

    def record_start(self, replica: Replica, command: ReplicaStart) -> None:
        state = TRANSITIONS[replica.state, "start"]
        assert state != "gone"
        self.placed.pop(replica.id, None)
        with self.index.updating(replica):
            replica.state, replica.since = state, command.ts
            replica.ordinal, replica.commanded_at, replica.command = command.ordinal, command.ts, command.id

    def record_failure(self, replica: Replica, cause: str, now: float, message: str | None = None) -> None:
        """Counts a replica's failure against its version, unless it was about to end or its instance is blamed."""
        if replica.state != "stopping" and not replica.node_terminating:
            at_start = cause != "refused" and replica.command is not None
            if not at_start or self.claims.suspects.record_failure(replica, self.claims.cloud_ids(replica.id), now):
                self.versions.record_failure(replica.version, replica.commanded_at, now)
            self._log_failure(replica, cause, now, message)

    def record_status(self, report: ReplicaStatus, spec: DeploymentSpec, now: float) -> None:
        replica = self.index.replicas.get(report.replica)
        if replica is None:
            ended = report.status in ("failed", "stopped") or report.ts <= self.vanished.get(report.replica, -inf)
            if ended or len(self.index.replicas) >= MAX_ADOPTED:
                return
            replica = self._adopt(report, spec, now)
        if replica.state == "placing":
            return
        replica.seen_ts = min(replica.seen_ts, report.ts)
        replica.platform_name = report.platform_name or replica.platform_name
        if report.deletion_cost is not None:
            replica.deletion_cost = report.deletion_cost
        if replica.reason is None and report.version is not None and report.version != replica.version:
            with self.index.updating(replica):
                replica.version = report.version
        if report.status == "failed":
            self.record_failure(replica, "failed", now, report.message)
        elif report.status == "stopped" and replica.state in ("requested", "starting") and not replica.node_terminating:
            self.versions.back_off(replica.version, replica.commanded_at, now)
            self._log_failure(replica, "stopped", now)
        waits_for_room = report.unschedulable and report.status in ("starting", "unready")
        self.transition(replica, "unschedulable" if waits_for_room else report.status, now)

    def record_result(self, result: CommandResult, now: float) -> None:
        replica = self.index.started_by(result.command)
        if replica is not None and result.error is not None:
            self.record_failure(replica, "refused", now, result.error)
            self.transition(replica, "refused", now)

    def record_inventory(self, inventory: InventoryDiff, ts: float, now: float) -> None:
        replicas = self.index.replicas
        for name in inventory.listed & replicas.keys():
            replicas[name].seen_ts = min(replicas[name].seen_ts, ts)
        for replica in [replicas[name] for name in inventory.gone]:
            if replica.state != "stopping" and not replica.node_terminating:
                self._log_failure(replica, "vanished", now)
            self.transition(replica, "vanished", now)
        recent = {name: at for name, at in self.vanished.items() if ts - at < DEDUP_WINDOW_S}
        self.vanished = recent | dict.fromkeys(inventory.gone, ts)

    def record_placements(self, page: PlacementPage, now: float) -> None:
        for name in self.claims.fold(page):
            replica, notice = self.index.replicas[name], self.claims.notice(name)
            if replica.state == "placing":
                if notice is None:
                    self.placed[name] = None
                    self.index.mark_changed()
                else:
                    self.remove(replica)
            elif replica.state != "stopping" and (notice is not None or replica.leaving == "consolidation"):
                if notice == "gone" and not replica.node_terminating:
                    self._log_failure(replica, "instance_lost", now)
                self.index.set_leaving(replica, notice)

    def record_pool_kind(self, pool: str, fixed: bool) -> None:
        """In a fixed pool, gives up the claims on it, and lets the replicas that waited for a place start."""
        if fixed and not self.platform_places:
            for replica in self.index.replicas.values():
                if self.claims.pool_of(replica.id) == pool:
                    self.claims.release(replica.id)
                if replica.state == "placing":
                    self.placed[replica.id] = None
                    self.index.mark_changed()
        self.platform_places = fixed

    def _excuse_version(self, started: Replica, now: float) -> None:
        """Takes back the failures that this start shows to have been an instance's, and tells the pool."""
        if excused := self.claims.suspects.record_ready(started.version, self.claims.cloud_ids(started.id), now):
            self.versions.excuse(started.version, excused)
            self.claims.resend_at = now

    def _log_failure(self, replica: Replica, cause: str, now: float, message: str | None = None) -> None:
        message = message and message[:_MAX_MESSAGE_CHARS]
        failure = ReplicaFailure(ts=now, replica=replica.id, version=replica.version, cause=cause, message=message)
        self.failures = [*self.failures[1 - FAILURES_KEPT :], failure]

    def _adopt(self, report: ReplicaStatus, spec: DeploymentSpec, now: float) -> Replica:
        """Adds an unknown live replica. What the report leaves out is assumed to be as wanted, so nothing restarts."""
        ordinal = self.index.next_ordinal(spec.rollout.ordinals) if report.ordinal is None else report.ordinal
        replica = Replica(
            id=report.replica,
            ordinal=ordinal,
            version=report.version or self.versions.in_force,
            market=self._likely_market(spec),
            state="unready" if report.status == "unready" else "starting",
            since=now,
            commanded_at=now,
            reason=None,
            leaving=self._resolve_duplicate(ordinal, report),
        )
        self.index.add(replica)
        if requirements := self.requirements(spec, replica.version, None):
            self.claims.adopt(replica.id, requirements, report.placement, now)
        return replica

    def _resolve_duplicate(self, ordinal: int, report: ReplicaStatus) -> Leaving | None:
        """Returns why an adopted replica must leave. It takes over a used ordinal only if it alone is ready."""
        for other in self.index.with_ordinal(ordinal):
            if other.state == "placing":
                self.remove(other)
            elif other.state != "stopping" and other.leaving is None:
                if report.status != "ready" or other.state == "ready":
                    return "duplicate"
                self.index.set_leaving(other, "duplicate")
        return None

    def _likely_market(self, spec: DeploymentSpec) -> Market:
        if spec.spot is None:
            return "on_demand"
        on_demand = sum(len(entries) for key, entries in self.index.by_class.items() if key.market != "spot")
        return "on_demand" if on_demand < spec.spot.base_on_demand else "spot"
