"""What is known of a deployment's replicas, and how each report changes it."""

from math import inf
from typing import Any

from msgspec import Struct, field

from setpoint.core.base.actuator_health import InventoryDiff
from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.controllers.replicas.index import ReplicaIndex
from setpoint.core.controllers.replicas.lifecycle import MOVES, Cause, Leaving, Replica
from setpoint.core.controllers.replicas.placement_requests import PlacementRequests, Requirements
from setpoint.core.controllers.replicas.versions import Versions
from setpoint_schemas.events import CommandResult, ReplicaStatus
from setpoint_schemas.messages import PlacementPage
from setpoint_schemas.replica_status import ReplicaFailure
from setpoint_schemas.spec_parser import MAX_MANAGED_REPLICAS
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import Market

FAILURES_KEPT = 10
MAX_ADOPTED = 3 * MAX_MANAGED_REPLICAS  # Past this many replicas, reports of unknown ones are ignored.


class ReplicaSetState(Struct):
    claims: PlacementRequests = field(
        default_factory=lambda: PlacementRequests("", "")
    )  # The fleet gives it its names.
    roster: ReplicaIndex = field(default_factory=ReplicaIndex)
    versions: Versions = field(default_factory=Versions)
    placed: dict[str, None] = {}  # Have a place, and are yet to be started. In order of arrival.
    failures: list[ReplicaFailure] = []
    vanished: dict[str, float] = {}  # With the inventory's `ts`, so that an older report revives none.

    def move(self, replica: Replica, cause: Cause, now: float, **fields: Any) -> None:
        state = MOVES.get((replica.state, cause))
        if state == "gone":
            self.forget(replica)
        elif state == "ready":
            self.versions.note_ready(replica.version, now - replica.asked_at if replica.command else None)
            self.roster.change(replica, state=state, since=now, command=None, **fields)
        elif state is not None:
            self.roster.change(replica, state=state, since=now, **fields)

    def forget(self, replica: Replica) -> None:
        self.roster.remove(replica)
        self.claims.release(replica.id)
        self.placed.pop(replica.id, None)

    def blame(self, replica: Replica, cause: str, now: float, message: str | None = None) -> None:
        """Count a failure against its version, unless it was going anyway."""
        if replica.state != "stopping" and not replica.doomed:
            self.versions.note_failure(replica.version, replica.asked_at, now)
            self.note_loss(replica, cause, now, message)

    def note_loss(self, replica: Replica, cause: str, now: float, message: str | None = None) -> None:
        failure = ReplicaFailure(ts=now, replica=replica.id, version=replica.version, cause=cause, message=message)
        self.failures = [*self.failures[1 - FAILURES_KEPT :], failure]

    def want(self, spec: DeploymentSpec, version: str, market: Market | None) -> Requirements | None:
        if spec.pool is None:
            return None
        revision = self.versions.records.get(version, self.versions.records[self.versions.wanted]).revision
        covered = market == "spot" and spec.spot is not None and spec.spot.fallback
        return Requirements.of(spec.pool, revision.resources, revision.roles, market, covered=covered)

    def take_status(self, report: ReplicaStatus, spec: DeploymentSpec, now: float) -> None:
        replica = self.roster.replicas.get(report.replica)
        if replica is None:
            ended = report.status in ("failed", "stopped") or report.ts <= self.vanished.get(report.replica, -inf)
            if ended or len(self.roster.replicas) >= MAX_ADOPTED:
                return
            replica = self._adopt(report, spec, now)
        if replica.state == "placing":
            return
        replica.seen_ts = min(replica.seen_ts, report.ts)
        if report.deletion_cost is not None:
            replica.deletion_cost = report.deletion_cost
        if replica.reason is None and report.version is not None and report.version != replica.version:
            self.roster.change(replica, version=report.version)
        if report.status == "failed":
            self.blame(replica, "failed", now)
        elif report.status == "stopped" and replica.state in ("requested", "starting") and not replica.doomed:
            self.versions.note_setback(replica.version, replica.asked_at, now)
            self.note_loss(replica, "stopped", now)
        self.move(replica, report.status, now)

    def take_result(self, result: CommandResult, now: float) -> None:
        name = self.roster.index.commands.get(result.command)
        if name is not None and result.error is not None:
            replica = self.roster.replicas[name]
            self.blame(replica, "refused", now, result.error[:300])
            self.move(replica, "refused", now)

    def take_roll(self, roll: InventoryDiff, ts: float, now: float) -> None:
        replicas = self.roster.replicas
        for name in roll.listed & replicas.keys():
            replicas[name].seen_ts = min(replicas[name].seen_ts, ts)
        for replica in [replicas[name] for name in roll.gone]:
            if replica.state != "stopping" and not replica.doomed:
                self.note_loss(replica, "vanished", now)
            self.move(replica, "vanished", now)
        recent = {name: at for name, at in self.vanished.items() if ts - at < DEDUP_WINDOW_S}
        self.vanished = recent | dict.fromkeys(roll.gone, ts)

    def take_placements(self, page: PlacementPage, now: float) -> None:
        for name in self.claims.fold(page):
            replica, notice = self.roster.replicas[name], self.claims.notice(name)
            if replica.state == "placing":
                if notice is None:
                    self.placed[name] = None
                    self.roster.touch()
                else:
                    self.forget(replica)
            elif replica.state != "stopping" and (notice is not None or replica.leaving == "consolidation"):
                if notice == "gone" and not replica.doomed:
                    self.note_loss(replica, "instance_lost", now)
                self.roster.change(replica, leaving=notice)

    def _adopt(self, report: ReplicaStatus, spec: DeploymentSpec, now: float) -> Replica:
        """Whatever the report leaves out is taken to be as wanted, so that adopting restarts nothing."""
        ordinal = self.roster.next_ordinal(spec.rollout.ordinals) if report.ordinal is None else report.ordinal
        replica = Replica(
            id=report.replica,
            ordinal=ordinal,
            version=report.version or self.versions.in_force,
            market=self._likely_market(spec),
            state="unready" if report.status == "unready" else "starting",
            since=now,
            asked_at=now,
            reason=None,
            leaving=self._contest(ordinal, report),
        )
        self.roster.add(replica)
        if want := self.want(spec, replica.version, None):
            self.claims.adopt(replica.id, want, report.placement, now)
        return replica

    def _contest(self, ordinal: int, report: ReplicaStatus) -> Leaving | None:
        """Of two with one ordinal, the newcomer stays only if it serves and the other does not."""
        for holder in self.roster.holding(ordinal):
            if holder.state == "placing":
                self.forget(holder)
            elif holder.state != "stopping" and holder.leaving is None:
                if report.status != "ready" or holder.state == "ready":
                    return "duplicate"
                self.roster.change(holder, leaving="duplicate")
        return None

    def _likely_market(self, spec: DeploymentSpec) -> Market:
        if spec.spot is None:
            return "on_demand"
        on_demand = sum(len(entries) for kind, entries in self.roster.index.kinds.items() if kind.market != "spot")
        return "on_demand" if on_demand < spec.spot.base_on_demand else "spot"
