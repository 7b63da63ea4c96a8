"""A fleet as its operator sees it."""

from collections import Counter
from collections.abc import Iterator

from setpoint.core.base.actuator_health import ActuatorHealth
from setpoint.core.controllers.replicas.actions import time_limits
from setpoint.core.controllers.replicas.classification import RolloutView, size
from setpoint.core.controllers.replicas.lifecycle import UNNUMBERED, Replica
from setpoint.core.controllers.replicas.state import ReplicaSetState
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.errors import counted
from setpoint_schemas.replica_status import FleetStatus, ReplicaRow, ReplicaState, RolloutPhase, RolloutStatus
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.times import format_duration

ROWS = 200
VERSIONS_SHOWN = 20
AWAITED: dict[ReplicaState, str] = {
    "requested": "to be started",
    "starting": "to turn ready",
    "unready": "to recover",
    "stopping": "to stop",
}


def status(books: ReplicaSetState, census: RolloutView) -> FleetStatus:
    roster = books.roster
    versions: Counter[str] = Counter()
    for kind, entries in sorted(roster.index.kinds.items(), key=lambda item: item[0].version):
        versions[kind.version] += len(entries)
    unusual = [batch for batch in census.active + census.stopping if batch.kind.state != "ready" or batch.kind.leaving]
    usual = [batch for batch in census.active if batch.kind.state == "ready" and not batch.kind.leaving]
    listed = census.highest(unusual, ROWS)
    listed += census.highest(usual, ROWS - len(listed))
    return FleetStatus(
        version=books.versions.in_force,
        last_good=books.versions.good,
        states={state: count for state, count in sorted(roster.index.states.items()) if count},
        versions=dict(versions.most_common(VERSIONS_SHOWN)),
        rollout=_rollout(books, census),
        replicas=[_row(replica) for replica in sorted(listed, key=lambda replica: (replica.ordinal, replica.id))],
        unlisted=len(roster.replicas) - len(listed),
        failures=books.failures,
    )


def conditions(books: ReplicaSetState, actuator: ActuatorHealth, now: float) -> Iterator[Condition]:
    versions = books.versions
    if actuator.silent(now):
        if actuator.reported_at is None:
            yield actuator.condition("The actuator has never reported; check that `setpoint actuate` runs.")
        else:
            lasted = format_duration(now - actuator.reported_at)
            yield actuator.condition(f"No inventory for {lasted}; time-outs and rollbacks are paused.")
    if (first := books.roster.longest_waiting("placing")) is not None and first.id not in books.placed:
        waiting, shortage = counted(books.roster.count("placing"), "replica"), books.claims.shortage(first.id)
        sentence = f"No place yet for {waiting}: {shortage.rstrip('.')}."
        yield Condition("WaitingForCapacity", first.since, sentence, routine=not books.claims.blocked)
    if versions.rolled_back:
        sentence = (
            f"Version {versions.wanted} kept failing, so {versions.good} is back. "
            "Apply another version, or run `setpoint rollout retry`."
        )
        yield Condition("RolledBack", versions.since, sentence)
    record = versions.records[versions.in_force]
    if versions.trial_stalled and record.rounds <= 1:
        sentence = f"No replica of version {versions.wanted} has turned ready yet, so {versions.good} meets the target."
        yield Condition("ReplicasFailing", versions.since, sentence)
    elif record.failing_since is not None and record.rounds > 1:
        causes = [f.message or f.cause for f in books.failures if f.version == versions.in_force]
        latest = f" (last: {causes[-1]})" if causes else ""
        sentence = f"Replicas of version {versions.in_force} keep failing{latest}, and are replaced with backoff."
        yield Condition("ReplicasFailing", record.failing_since, sentence)


def waits(books: ReplicaSetState, spec: DeploymentSpec, paused: bool, now: float) -> Iterator[Wait]:
    roster = books.roster
    if placing := roster.count("placing"):
        yield Wait(f"a place for {counted(placing, 'replica')}")
    for state, limit in time_limits(spec).items():
        if (first := roster.longest_waiting(state)) is not None:
            until = None if paused or state == "stopping" else first.waiting_since + limit
            yield Wait(f"{counted(roster.count(state), 'replica')} {AWAITED[state]}", until)
    if now < (retry_at := books.versions.records[books.versions.in_force].retry_at):
        yield Wait(f"the backoff of version {books.versions.in_force}", retry_at)


def _rollout(books: ReplicaSetState, census: RolloutView) -> RolloutStatus | None:
    if (phase := _phase(census)) is None:
        return None
    return RolloutStatus(
        phase=phase,
        since=books.versions.since,
        updated=census.count("current"),
        ready=census.count("current", ready=True),
        outdated=census.count("outdated"),
        held=census.count("held"),
        failures=books.versions.failures,
    )


def _phase(census: RolloutView) -> RolloutPhase | None:
    outdated = [batch for batch in census.active + census.stopping if batch.standing == "outdated"]
    if census.versions.rolled_back:
        return "rolling_back" if outdated else "rolled_back"
    if outdated:
        return "renumbering" if all(batch.kind.leaving == "renumber" for batch in outdated) else "rolling"
    if census.count("held") or (census.partition and census.versions.fallback is not None):
        return "partitioned"
    return "rolling" if census.updating and size(census.active) else None


def _row(replica: Replica) -> ReplicaRow:
    return ReplicaRow(
        replica=replica.id,
        ordinal=None if replica.ordinal == UNNUMBERED else replica.ordinal,
        version=replica.version,
        state=replica.state,
        since=replica.since,
        market=replica.market,
        leaving=replica.leaving,
    )
