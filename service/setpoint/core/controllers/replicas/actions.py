"""One turn's starts and stops: the commands, and their entries in the books."""

from math import inf

import msgspec

from setpoint.core.base.tick_context import COMMAND_LIFETIME_S, MAX_COMMANDS_PER_TICK, DeploymentTick
from setpoint.core.controllers.replicas.classification import Loads, RolloutView
from setpoint.core.controllers.replicas.lifecycle import UNNUMBERED, Replica
from setpoint.core.controllers.replicas.names import replica_id
from setpoint.core.controllers.replicas.rollout_rules import Start, StopRules, next_starts
from setpoint.core.controllers.replicas.state import ReplicaSetState
from setpoint_schemas.commands import ReplicaStart, ReplicaStop
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.specs import DeploymentSpec

UNREADY_TIMEOUT_S = 300.0
REPEAT_STOP_S = 120.0
STALL_FACTOR = 2  # Times the slowest start of the good version.
MIN_STALL_S = 120.0
MAX_BYTES_PER_TURN = 4 << 20  # Every start carries its template.


def time_limits(spec: DeploymentSpec) -> dict[ReplicaState, float]:
    """How long a replica is waited for in each state. Only the wait for capacity has no end."""
    start = spec.rollout.start_timeout
    unready = spec.rollout.unready_timeout or min(start, UNREADY_TIMEOUT_S)
    return {"requested": start, "starting": start, "unready": unready, "stopping": REPEAT_STOP_S}


class ReplicaActions:
    def __init__(self, books: ReplicaSetState, spec: DeploymentSpec, tick: DeploymentTick) -> None:
        self.books, self.spec, self.tick = books, spec, tick
        self.unfinished = False  # Something is left that no report will call a turn for.
        self._allowance = MAX_COMMANDS_PER_TICK
        self._bytes = 0

    def census(self, target: int) -> RolloutView:
        return RolloutView(self.books.roster, self.books.versions, self.spec, target)

    def has_room(self) -> bool:
        if self.tick.full or self._allowance <= 0 or self._bytes >= MAX_BYTES_PER_TURN:
            self._resume_at(self.tick.now)
            return False
        return True

    def time_out(self, blame_unseen: bool) -> None:
        for state, limit in time_limits(self.spec).items():
            while (replica := self.books.roster.longest_waiting(state)) is not None:
                self.tick.watch(deadline := replica.waiting_since + limit)
                if not self.tick.timed_out(deadline) or not self.has_room():
                    break
                cause = "unready" if state == "unready" else "start_timeout"
                if replica.seen or blame_unseen:
                    self.books.blame(replica, cause, self.tick.now)
                self.stop(replica, (state == "stopping" and replica.reason) or cause)

    def watch_trial(self) -> None:
        """Notice a new version that is getting nowhere, well before it can be said to have failed."""
        books, versions = self.books, self.books.versions
        if versions.fallback is None or not versions.trial_unproven:
            return
        slowest_s = versions.records[versions.fallback].slowest_start_s
        limit = self.spec.rollout.start_timeout
        if slowest_s is not None:
            limit = min(limit, max(STALL_FACTOR * slowest_s, MIN_STALL_S))
        states: list[ReplicaState] = ["requested", "starting"]
        if books.want(self.spec, versions.wanted, None) != books.want(self.spec, versions.fallback, None):
            states.append("placing")  # There may be room for the good one.
        since = min(books.roster.waiting_since(state, versions.wanted) for state in states)
        if since == inf:
            return
        self.tick.watch(since + limit)
        if self.tick.timed_out(since + limit):
            versions.records[versions.wanted].stalled = True
            books.roster.touch()

    def stop_unwanted(self, target: int, loads: Loads, shrinking: bool) -> None:
        while stops := StopRules(self.census(target), loads, shrinking).next_stops():
            for replica, reason in stops:
                if not self.has_room():
                    return
                self.stop(replica, reason)

    def start_lacking(self, target: int, growing: bool) -> None:
        census = self.census(target)
        partition = census.partition if self.books.versions.fallback is not None else 0
        for start in list(next_starts(census, growing)):
            for _ in range(start.replicas):
                if not self.has_room() or not self._enlist(start, partition):
                    break
        while self.books.placed and self.has_room():
            self._start(self.books.roster.replicas[next(iter(self.books.placed))], partition)

    def stop(self, replica: Replica, reason: str) -> None:
        now = self.tick.now
        if replica.state == "placing":
            self.books.move(replica, "stop", now)
            return
        self.tick.send_command(
            ReplicaStop(**self.tick.next_header(reason), replica=replica.id, ordinal=replica.ordinal)
        )
        self.books.move(replica, "stop", now)
        self.books.roster.change(replica, asked_at=now, reason=reason, command=None)

    def _enlist(self, start: Start, partition: int) -> bool:
        """Add one replica, unless its version is backing off."""
        books, now = self.books, self.tick.now
        version, ordinal = start.version or books.versions.in_force, UNNUMBERED
        if partition and (free := books.roster.next_ordinal(self.spec.rollout.ordinals)) < partition:
            version, ordinal = books.versions.fallback or version, free
        if now < (retry_at := books.versions.records[version].retry_at):
            self._resume_at(retry_at)
            return False
        name = replica_id(books.claims.app, books.claims.deployment, self.tick.next_seq())
        replica = Replica(name, ordinal, version, start.market, "placing", now, now, start.reason)
        books.roster.add(replica)
        if want := books.want(self.spec, version, start.market):
            books.claims.claim(name, want, now)
            self._allowance -= 1
        else:
            self._start(replica, partition)
        return True

    def _start(self, replica: Replica, partition: int) -> None:
        books, rollout, now = self.books, self.spec.rollout, self.tick.now
        revision = books.versions.records[replica.version].revision
        ordinal = replica.ordinal
        if ordinal == UNNUMBERED:
            ordinal = books.roster.next_ordinal(rollout.ordinals, lowest=partition)
        command = ReplicaStart(
            **self.tick.next_header(replica.reason or "scale_up", min(rollout.start_timeout, COMMAND_LIFETIME_S)),
            replica=replica.id,
            ordinal=ordinal,
            market=replica.market,
            placement=(replica.id in books.claims and books.claims.placement(replica.id)) or [],
            version=revision.version,
            template=revision.template,
            resources=revision.resources,
            roles=revision.roles,
        )
        self.tick.send_command(command)
        self._bytes += len(msgspec.json.encode(command))
        books.placed.pop(replica.id, None)
        books.move(replica, "start", now, ordinal=ordinal, asked_at=now, command=command.id)

    def _resume_at(self, time: float) -> None:
        self.unfinished = True
        self.tick.requeue_at(time)
