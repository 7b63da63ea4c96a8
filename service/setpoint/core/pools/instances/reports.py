"""Records what actuators report about instances. Each public function returns whether a tick is needed."""

from itertools import chain

from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import MAX_INSTANCES, Instance
from setpoint_schemas.events import CommandResult, InstanceStatus, Inventory, LaunchFailed, TerminateFailed

ENDED_S = 600.0  # How long an ended instance is remembered, since a cloud's listings may still show it.
MAX_ENDED = 10_000


def record_status(pool: PoolState, report: InstanceStatus, now: float) -> bool:
    pool.observed_at = now
    instance = pool.instances.find(report.cloud_id)
    ended = now < pool.ended.get(report.cloud_id, -ENDED_S) + ENDED_S
    if report.status == "terminated":
        _remember_end(pool, report.cloud_id, now)
        if instance is None and not ended and (instance := _arriving(pool, report)) is not None:
            pool.instances.identify(instance, report.cloud_id)
        return _end(pool, instance, "terminated", now) if instance else _forget_unreported(pool, report.cloud_id)
    if instance is not None:
        return _match_to_request(pool, instance, report, now) | _advance(pool, instance, report, now)
    if ended or (instance := _receive(pool, report, now)) is None:
        return False
    _advance(pool, instance, report, now)
    return True


def record_launch_failure(pool: PoolState, report: LaunchFailed, now: float) -> bool:
    # The newest instances fail, so that those which were requested first are the ones to arrive.
    awaited = list(pool.instances.awaited(report.request_id, report.node_type))[::-1][: report.count]
    for instance in awaited:
        _fail_launch(pool, instance, report.code, report.message, now)
    pool.backoff.explain(report.request_id, report.node_type, report.code, report.message, now)
    return bool(awaited)


def record_result(pool: PoolState, result: CommandResult, now: float) -> bool:
    """Fails a launch that the actuator did not carry out. A failed drain or termination is left to its time-out."""
    if result.error is None:
        return False
    awaited = [it for it in pool.instances if it.launch_id == result.command and it.cloud_id is None]
    for instance in awaited:
        _fail_launch(pool, instance, "CommandFailed", result.error, now)
    return bool(awaited)


def record_terminate_failure(pool: PoolState, report: TerminateFailed, now: float) -> bool:
    instance = pool.instances.find(report.cloud_id)
    return instance is not None and pool.instances.move(instance, "failed", "terminate_failed", now, report.code)


def record_inventory(pool: PoolState, inventory: Inventory, now: float) -> bool:
    resumed = pool.actuator.stopped_reporting(now)
    if resumed:
        pool.resumed_at = now
    seen = (it.cloud_id for it in pool.instances if it.cloud_id is not None and it.seen_ts <= inventory.ts)
    diff = pool.inventories.record(inventory, chain(seen, pool.placements.unreported), now)
    if diff is None:
        return resumed
    pool.observed_at = now
    first = not pool.inventoried and all(pool.instances.find(name) or name in pool.ended for name in diff.listed)
    pool.inventoried |= first
    for cloud_id in diff.gone:
        if (instance := pool.instances.find(cloud_id)) is not None:
            _end(pool, instance, "vanished", now)
        else:
            _forget_unreported(pool, cloud_id)
    return resumed or first or bool(diff.gone)


def _arriving(pool: PoolState, report: InstanceStatus) -> Instance | None:
    return next(pool.instances.awaited(report.request_id, report.node_type), None) if report.request_id else None


def _receive(pool: PoolState, report: InstanceStatus, now: float) -> Instance | None:
    """Matches a newly reported instance to the request that launched it, or else adopts the instance."""
    instances = pool.instances
    if (instance := _arriving(pool, report)) is not None:
        instances.identify(instance, report.cloud_id)
        if not instances.move(instance, "pending", "allocated", now):
            instances.queue_termination(instance, now)
    elif len(instances.live) < 2 * MAX_INSTANCES:
        node_type = pool.spec.node_types.get(report.node_type)
        price = node_type.price if node_type else 0.0
        instance = instances.adopt(report.node_type, price, report.cloud_id, report.request_id, now)
        pool.placements.instance_found(report.cloud_id, instances, now)
    return instance


def _match_to_request(pool: PoolState, instance: Instance, report: InstanceStatus, now: float) -> bool:
    """Credits an adopted instance to the request that a later report names, which then awaits one fewer."""
    if instance.request_id is not None or report.request_id is None:
        return False
    instance.request_id = report.request_id
    if instance.presumed_busy:
        instance.busy = instance.presumed_busy = False
    if (duplicate := _arriving(pool, report)) is not None:
        pool.instances.move(duplicate, "gone", "adopted", now)
    return True


def _advance(pool: PoolState, instance: Instance, report: InstanceStatus, now: float) -> bool:
    instances, before = pool.instances, (instance.state, instance.notice, instance.busy)
    instance.seen_ts = min(report.ts, now)
    if report.busy is not None:
        instance.presumed_busy = False
        if report.busy != instance.busy:
            instance.busy, instance.used_at = report.busy, now
    match report.status:
        case "running":
            if booted := instances.move(instance, "running", "running", now):
                pool.backoff.succeeded(instance)
            if instance.notice == "evicted" and instance.staying and (booted or instance.foreign):
                # A foreign instance was slow to boot, or had been drained, and is usable again.
                instances.give_notice(instance, None)
        case "interrupted" if instance.notice != "interrupted":
            instances.give_notice(instance, "interrupted")
            if instance.node_type in pool.spec.node_types:
                pool.backoff.reclaimed(instance.node_type, pool.spec.backoff, now)
        case "drained" if _may_end(pool, instance):
            instances.move(instance, "drained", "drained", now)
        case "drained" if instance.foreign and instance.offers_room:
            instances.give_notice(instance, "evicted")
    return (instance.state, instance.notice, instance.busy) != before


def _may_end(pool: PoolState, instance: Instance) -> bool:
    """Whether `drained` ends the instance. Without a drain of Setpoint's, a foreign instance is left alone."""
    if instance.state == "draining":
        return True
    return pool.spec.mode == "active" and not instance.foreign


def _fail_launch(pool: PoolState, instance: Instance, code: str, message: str | None, now: float) -> None:
    pool.launch_failed(instance, code, message, now)
    pool.instances.move(instance, "failed" if instance.staying else "gone", "launch_failed", now, code)


def _end(pool: PoolState, instance: Instance, reason: str, now: float) -> bool:
    code = "EndedBeforeRunning" if instance.offers_room and instance.state != "running" else None
    if code is not None:
        pool.launch_failed(instance, code, None, now)
    return pool.instances.move(instance, "gone", reason, now, code)


def _forget_unreported(pool: PoolState, cloud_id: str) -> bool:
    known = cloud_id in pool.placements.unreported
    pool.placements.instance_lost(cloud_id)
    return known


def _remember_end(pool: PoolState, cloud_id: str, now: float) -> None:
    pool.ended.pop(cloud_id, None)
    pool.ended[cloud_id] = now
    while len(pool.ended) > MAX_ENDED or next(iter(pool.ended.values())) < now - ENDED_S:
        del pool.ended[next(iter(pool.ended))]
