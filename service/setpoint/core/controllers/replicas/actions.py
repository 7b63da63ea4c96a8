"""The starts and stops of one tick: each sends its command, and records it in the replica set."""

from math import inf

from setpoint.core.base.tick_context import COMMAND_LIFETIME_S, MAX_COMMANDS_PER_TICK, DeploymentTick
from setpoint.core.controllers.replicas.classification import Loads, RolloutView
from setpoint.core.controllers.replicas.lifecycle import UNNUMBERED, Replica, replica_id
from setpoint.core.controllers.replicas.rollout_rules import Start, StopRules, next_starts
from setpoint.core.controllers.replicas.state import ReplicaSetState
from setpoint_schemas.commands import ReplicaStart, ReplicaStop
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.specs import DeploymentSpec

UNREADY_TIMEOUT_S = 300.0
REPEAT_STOP_S = 120.0
STALL_FACTOR = 2  # A trial has stalled after this many times the slowest start of the good version.
MIN_STALL_S = 120.0


def time_limits(spec: DeploymentSpec) -> dict[ReplicaState, float]:
    """How long a replica is waited for in each state. Only the wait for capacity has no end."""
    start = spec.rollout.start_timeout
    unready = spec.rollout.unready_timeout or min(start, UNREADY_TIMEOUT_S)
    return {"requested": start, "starting": start, "unready": unready, "stopping": REPEAT_STOP_S}


class ReplicaActions:
    """Acts on one deployment's replicas for one tick, and defers what does not fit in the tick."""

    def __init__(self, replica_set: ReplicaSetState, spec: DeploymentSpec, tick: DeploymentTick) -> None:
        self.replica_set, self.spec, self.tick = replica_set, spec, tick
        self.deferred = False  # Work is left for a later tick, which no report will call for.
        self._claims_made = 0

    def view(self, target: int) -> RolloutView:
        return RolloutView(self.replica_set.index, self.replica_set.versions, self.spec, target)

    def defer_if_full(self) -> bool:
        """Leaves the rest to the next tick if this one has sent enough. Returns whether it did."""
        full = self.tick.full or self._claims_made >= MAX_COMMANDS_PER_TICK
        if full:
            self._defer_until(self.tick.now)
        return full

    def stop_overdue(self, unseen_is_failure: bool) -> None:
        """Stops the replicas that have passed a time limit, and repeats the stops that got no answer."""
        for state, limit in time_limits(self.spec).items():
            while (replica := self.replica_set.index.longest_waiting(state)) is not None:
                self.tick.watch(deadline := replica.waiting_since + limit)
                if not self.tick.timed_out(deadline) or self.defer_if_full():
                    break
                cause = "unready" if state == "unready" else "start_timeout"
                if replica.seen or unseen_is_failure:
                    self.replica_set.record_failure(replica, cause, self.tick.now)
                self.stop(replica, (state == "stopping" and replica.reason) or cause)

    def detect_stalled_trial(self) -> None:
        """Marks a new version as stalled when its first replica is long overdue, well before that can time out."""
        replica_set, versions = self.replica_set, self.replica_set.versions
        if versions.fallback is None or not versions.trial_unproven:
            return
        slowest_s = versions.health[versions.fallback].slowest_start_s
        limit = self.spec.rollout.start_timeout
        if slowest_s is not None:
            limit = min(limit, max(STALL_FACTOR * slowest_s, MIN_STALL_S))
        states: list[ReplicaState] = ["requested", "unschedulable", "starting"]
        new, good = (replica_set.requirements(self.spec, each, None) for each in (versions.wanted, versions.fallback))
        if new != good:  # The pool may have room for the good version, though it has none for the new one.
            states.append("placing")
        since, state = min((replica_set.index.waiting_since(state, versions.wanted), state) for state in states)
        if since == inf:
            return
        self.tick.watch(since + limit)
        if self.tick.timed_out(since + limit):
            health = versions.health[versions.wanted]
            health.stalled, health.lacked_room = True, state == "unschedulable"
            replica_set.index.mark_changed()

    def stop_unwanted(self, target: int, loads: Loads, shrinking: bool) -> None:
        while stops := StopRules(self.view(target), loads, shrinking).next_stops():
            for replica, reason in stops:
                if self.defer_if_full():
                    return
                self.stop(replica, reason)

    def start_missing(self, target: int, growing: bool) -> None:
        """Adds the replicas that the target lacks, and starts those that have been given a place."""
        replica_set, view = self.replica_set, self.view(target)
        partition = view.partition if replica_set.versions.fallback is not None else 0
        for start in list(next_starts(view, growing)):
            for _ in range(start.replicas):
                if self.defer_if_full() or not self._add(start, partition):
                    break
        while replica_set.placed and not self.defer_if_full():
            self._start(replica_set.index.replicas[next(iter(replica_set.placed))], partition)

    def stop(self, replica: Replica, reason: str) -> None:
        """Stops a replica. One that was never started needs no command."""
        started = replica.state != "placing"
        self.replica_set.transition(replica, "stop", self.tick.now)
        if started:
            header = self.tick.next_header(reason)
            self.tick.send_command(ReplicaStop(**header, replica=replica.id, ordinal=replica.ordinal))
            with self.replica_set.index.updating(replica):
                replica.commanded_at, replica.reason, replica.command = self.tick.now, reason, None

    def _add(self, start: Start, partition: int) -> bool:
        """Adds one replica, and starts it or claims a place for it. Returns False if its version is in backoff."""
        replica_set, now = self.replica_set, self.tick.now
        index, versions, claims = replica_set.index, replica_set.versions, replica_set.claims
        version, ordinal = start.version or versions.in_force, UNNUMBERED
        if partition and (free := index.next_ordinal(self.spec.rollout.ordinals)) < partition:
            version, ordinal = versions.fallback or version, free
        if now < (retry_at := versions.health[version].retry_at):
            self._defer_until(retry_at)
            return False
        name = replica_id(claims.app, claims.deployment, self.tick.next_seq())
        replica = Replica(name, ordinal, version, start.market, "placing", now, now, start.reason)
        index.add(replica)
        if requirements := replica_set.requirements(self.spec, version, start.market):
            claims.claim(name, requirements, now)
            self._claims_made += 1
        else:
            self._start(replica, partition)
        return True

    def _start(self, replica: Replica, partition: int) -> None:
        replica_set, rollout = self.replica_set, self.spec.rollout
        revision = replica_set.versions.health[replica.version].revision
        ordinal = replica.ordinal
        if ordinal == UNNUMBERED:
            ordinal = replica_set.index.next_ordinal(rollout.ordinals, lowest=partition)
        command = ReplicaStart(
            **self.tick.next_header(replica.reason or "scale_up", min(rollout.start_timeout, COMMAND_LIFETIME_S)),
            replica=replica.id,
            ordinal=ordinal,
            market=replica.market,
            placement=replica_set.claims.placement(replica.id),
            version=revision.version,
            template=revision.template,
            resources=revision.resources,
            roles=revision.roles,
        )
        self.tick.send_command(command)
        replica_set.record_start(replica, command)

    def _defer_until(self, time: float) -> None:
        self.deferred = True
        self.tick.requeue_at(time)
