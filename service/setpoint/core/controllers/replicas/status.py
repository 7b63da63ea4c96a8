"""The replicas as the status document shows them: rows, the rollout's phase, conditions and waits."""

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

MAX_ROWS = 200
MAX_VERSIONS = 20
AWAITED: dict[ReplicaState, str] = {
    "requested": "to be started",
    "starting": "to turn ready",
    "unready": "to recover",
    "stopping": "to stop",
}


def status(replica_set: ReplicaSetState, view: RolloutView) -> FleetStatus:
    index = replica_set.index
    versions: Counter[str] = Counter()
    for key, entries in sorted(index.by_class.items(), key=lambda item: item[0].version):
        versions[key.version] += len(entries)
    unusual = [each for each in view.active + view.stopping if each.state != "ready" or each.leaving]
    usual = [each for each in view.active if each.state == "ready" and not each.leaving]
    listed = view.highest(unusual, MAX_ROWS)
    listed += view.highest(usual, MAX_ROWS - len(listed))
    return FleetStatus(
        version=replica_set.versions.in_force,
        last_good=replica_set.versions.good,
        states=index.count_by_state(),
        versions=dict(versions.most_common(MAX_VERSIONS)),
        rollout=_rollout(replica_set, view),
        replicas=[_row(replica) for replica in sorted(listed, key=lambda replica: (replica.ordinal, replica.id))],
        unlisted=len(index.replicas) - len(listed),
        failures=replica_set.failures,
    )


def conditions(replica_set: ReplicaSetState, actuator: ActuatorHealth, now: float) -> Iterator[Condition]:
    versions = replica_set.versions
    if actuator.silent(now):
        if actuator.reported_at is None:
            yield actuator.condition("The actuator has never reported; check that `setpoint actuate` runs.")
        else:
            lasted = format_duration(now - actuator.reported_at)
            yield actuator.condition(f"No inventory for {lasted}; time-outs and rollbacks are paused.")
    if (first := replica_set.index.longest_waiting("placing")) is not None and first.id not in replica_set.placed:
        waiting = counted(replica_set.index.count("placing"), "replica")
        shortage = replica_set.claims.shortage(first.id)
        sentence = f"No place yet for {waiting}: {shortage.rstrip('.')}."
        yield Condition("WaitingForCapacity", first.since, sentence, routine=not replica_set.claims.blocked)
    if versions.rolled_back:
        sentence = (
            f"Version {versions.wanted} kept failing, so {versions.good} is back. "
            "Apply another version, or run `setpoint rollout retry`."
        )
        yield Condition("RolledBack", versions.since, sentence)
    health = versions.health[versions.in_force]
    if versions.trial_stalled and not health.lacked_room and health.rounds <= 1:
        sentence = f"No replica of version {versions.wanted} has turned ready yet, so {versions.good} meets the target."
        yield Condition("ReplicasFailing", versions.since, sentence)
    elif health.failing_since is not None and health.rounds > 1:
        causes = [each.message or each.cause for each in replica_set.failures if each.version == versions.in_force]
        latest = f" (last: {causes[-1]})" if causes else ""
        sentence = f"Replicas of version {versions.in_force} keep failing{latest}, and are replaced with backoff."
        yield Condition("ReplicasFailing", health.failing_since, sentence)


def waits(replica_set: ReplicaSetState, spec: DeploymentSpec, paused: bool, now: float) -> Iterator[Wait]:
    index = replica_set.index
    if placing := index.count("placing", "unschedulable"):
        yield Wait(f"a place for {counted(placing, 'replica')}")
    for state, limit in time_limits(spec).items():
        if (first := index.longest_waiting(state)) is not None:
            until = None if paused or state == "stopping" else first.waiting_since + limit
            yield Wait(f"{counted(index.count(state), 'replica')} {AWAITED[state]}", until)
    if now < (retry_at := replica_set.versions.health[replica_set.versions.in_force].retry_at):
        yield Wait(f"the backoff of version {replica_set.versions.in_force}", retry_at)


def _rollout(replica_set: ReplicaSetState, view: RolloutView) -> RolloutStatus | None:
    if (phase := _phase(view)) is None:
        return None
    return RolloutStatus(
        phase=phase,
        since=replica_set.versions.since,
        updated=view.count("current"),
        ready=view.count("current", ready=True),
        outdated=view.count("outdated"),
        held=view.count("held"),
        failures=replica_set.versions.failures,
    )


def _phase(view: RolloutView) -> RolloutPhase | None:
    outdated = [each for each in view.active + view.stopping if each.rollout_role == "outdated"]
    if view.versions.rolled_back:
        return "rolling_back" if outdated else "rolled_back"
    if outdated:
        return "renumbering" if all(each.leaving == "renumber" for each in outdated) else "rolling"
    if view.count("held") or (view.partition and view.versions.fallback is not None):
        return "partitioned"
    return "rolling" if view.updating and size(view.active) else None


def _row(replica: Replica) -> ReplicaRow:
    return ReplicaRow(
        replica=replica.id,
        ordinal=None if replica.ordinal == UNNUMBERED else replica.ordinal,
        version=replica.version,
        state=replica.state,
        since=replica.since,
        market=replica.market,
        leaving=replica.leaving,
        platform_name=replica.platform_name,
    )
