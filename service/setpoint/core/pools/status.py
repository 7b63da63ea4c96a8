"""A pool's status document. Only `cloud_ids` grows with the pool."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nsmallest

from msgspec.structs import replace

from setpoint.core.pools.budgets.explanation import Explainer
from setpoint.core.pools.instances.launches import deadline
from setpoint.core.pools.instances.scale_down import idle
from setpoint.core.pools.packing.resources import total, units
from setpoint.core.pools.scheduling.catalogue import Catalogue
from setpoint.core.pools.scheduling.consolidation import TIMEOUT_S
from setpoint.core.pools.scheduling.priorities import capacity_of
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.errors import counted
from setpoint_schemas.pool_status import BackoffStatus, InstanceSummary, NodeTypeStatus, PoolFact, PoolGoal, PoolStatus

MAX_LISTED = 50
MAX_TYPES = 300
AWAITED = {
    "queued": "a launch slot",
    "requested": "the cloud to allocate them",
    "allocated": "them to run",
    "draining": "them to drain",
    "terminating": "them to end",
    "termination_failed": "the next try to end them",
}


def describe(pool: PoolState, now: float) -> PoolStatus:
    instances, shadow = list(pool.instances), pool.spec.mode == "shadow"
    would_launch = Counter(it.node_type for it in instances if shadow and it.state == "queued")
    real = [it for it in instances if not (shadow and it.state == "queued")]
    listed = nsmallest(MAX_LISTED, real, key=lambda it: it.in_service)
    return PoolStatus(
        pool=pool.spec.pool,
        as_of=now,
        mode=pool.spec.mode,
        deleting=pool.deleting,
        goal=_goal(pool, [it for it in instances if it.offers_room]),
        fact=_fact(pool, [it for it in instances if it.cloud_id is not None]),
        states=dict(Counter(it.state for it in real)),
        node_types=_node_types(pool, real),
        instances=[_summary(instance) for instance in listed],
        cloud_ids={it.cloud_id: it.node_type for it in instances if it.cloud_id is not None},
        would_launch=dict(would_launch),
        backoffs=list(_backoffs(pool, now))[:MAX_TYPES],
        launch_errors=[replace(error, codes=list(error.codes)) for error in pool.backoff.errors.values()],
        conditions=_conditions(pool, now),
        waiting=list(_waits(pool, real, now)),
        division=Explainer(pool.shares, capacity_of(pool)).division(fixed=False, shadow=False)
        if pool.shares.have_priorities
        else None,
    )


def _cost(instances: Iterable[Instance]) -> float:
    return round(sum((instance.price for instance in instances), 0.0), 6)


def _goal(pool: PoolState, staying: list[Instance]) -> PoolGoal:
    demand: dict[str, int] = {}
    for key, count in pool.demands.totals.items():
        pool.demands.shapes[key].add_to(demand, count)
    for page in pool.placements.pages.values():
        for shape, count in page.group:
            shape.add_to(demand, count * len(page.replicas))
    return PoolGoal(
        demand=total([demand]),
        unmet=dict(pool.unmet),
        replicas=len(pool.placements.by_key),
        waiting_replicas=len(pool.placements.waiting),
        instances=len(staying),
        hourly_cost=_cost(staying),
        max_instances=pool.spec.max_instances,
        max_hourly_cost=pool.spec.max_hourly_cost,
    )


def _fact(pool: PoolState, seen: list[Instance]) -> PoolFact:
    running, known = [instance for instance in seen if instance.state == "running"], pool.observed_at is not None
    return PoolFact(
        instances=len(seen) if known else None,
        running=len(running) if known else None,
        hourly_cost=_cost(seen) if known else None,
        capacity=total(map(Catalogue(pool.spec).capacity_of, running)),
        used=total(instance.used for instance in running),
        observed_at=pool.observed_at,
    )


def _node_types(pool: PoolState, instances: list[Instance]) -> dict[str, NodeTypeStatus]:
    specs = pool.spec.node_types
    by_type: dict[str, list[Instance]] = {name: [] for name in specs}
    for instance in instances:
        by_type.setdefault(instance.node_type, []).append(instance)
    return {
        name: NodeTypeStatus(
            market=specs[name].market if name in specs else None,
            hourly_cost=_cost(it for it in alike if it.cloud_id is not None),
            states=dict(Counter(it.state for it in alike)),
        )
        for name, alike in list(by_type.items())[:MAX_TYPES]
    }


def _summary(instance: Instance) -> InstanceSummary:
    return InstanceSummary(
        instance=instance.id,
        node_type=instance.node_type,
        state=instance.state,
        since=instance.since,
        cloud_id=instance.cloud_id,
        request_id=instance.request_id,
        busy=instance.busy,
        notice=instance.notice,
        code=instance.code,
        replicas=len(instance.replicas),
        used=units(instance.used),
    )


def _backoffs(pool: PoolState, now: float) -> Iterator[BackoffStatus]:
    for name, backoff in pool.backoff.by_type.items():
        until, reclaimed_until = (end if end > now else None for end in (backoff.until, backoff.reclaimed_until))
        if until or reclaimed_until:
            yield BackoffStatus(name, backoff.code, backoff.failures, until, reclaimed_until)


def _conditions(pool: PoolState, now: float) -> list[Condition]:
    conditions = [] if pool.deleting else pool.shortage_conditions
    conditions += pool.observe_error.conditions()
    if pool.actuator.silent(now):
        stopped = "Inventories have stopped, so nothing is timed out or drained."
        cause = "No actuator has answered a launch." if pool.actuator.reported_at is None else stopped
        conditions.append(pool.actuator.condition(f"{cause} Is the actuator running?"))
    if stuck := [it for it in pool.instances if it.terminations > 1 or it.state == "termination_failed"]:
        message = f"{len(stuck):,} could not be terminated, such as {stuck[0].cloud_id} ({stuck[0].code})."
        conditions.append(Condition("CommandFailed", min(it.used_at for it in stuck), message))
    return conditions


def _waits(pool: PoolState, instances: list[Instance], now: float) -> Iterator[Wait]:
    if pool.recovering:
        yield Wait("state was lost: for reports and demand to come again, before anything shrinks")
    elif pool.deleting and pool.may_own_more:
        yield Wait("state was lost: for an actuator to report what is left to stop")
    for state, what in AWAITED.items():
        if alike := [instance for instance in instances if instance.state == state]:
            ends = (deadline(pool, instance) for instance in alike)
            yield Wait(f"{len(alike):,} {state}: for {what}", min(filter(None, ends), default=None))
    if in_backoff := [backoff.until for backoff in pool.backoff.by_type.values() if backoff.until > now]:
        yield Wait(f"{counted(len(in_backoff), 'node type')} in backoff: for the next try", min(in_backoff))
    if unused := idle(pool):
        then = "would be drained" if pool.spec.mode == "shadow" else "for idle_timeout"
        yield Wait(f"{len(unused):,} idle: {then}", min(due for _, due in unused))
    if (move := pool.consolidation) is not None:
        what = f"{len(move.sources):,} being consolidated, to save {move.hourly_saving:g} an hour: for replicas to move"
        yield Wait(what, move.began_at + TIMEOUT_S)
    if (clearance := pool.clearance) is not None:
        what = f"{counted(len(clearance.moving), 'replica')} making room for {clearance.waiting}: for replacements"
        yield Wait(what, clearance.began_at + TIMEOUT_S)
    if faulty := [instance for instance in instances if instance.faulty and instance.staying]:
        yield Wait(
            f"{len(faulty):,} on which replicas fail to start, such as {faulty[0].cloud_id}: for replicas to move"
        )
    if unlocated := len(pool.placements.unlocated):
        yield Wait(
            f"{counted(unlocated, 'adopted replica')} with no known place: adopted instances are kept until they end"
        )
