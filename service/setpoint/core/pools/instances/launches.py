"""Launches queued instances, and times out those for which the cloud does not answer."""

from collections import Counter, deque

from setpoint.core.base.tick_context import PoolTick
from setpoint.core.base.timing import backoff_s, seq_at
from setpoint.core.pools.state.lifecycle import TIMEOUTS
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.commands import InstanceLaunch

FIRST_RETRY_S = 10.0
CATCH_UP_S = 30.0  # The time that an actuator has, after an outage, to report what happened meanwhile.
TIMEOUT_CODES = {"requested": "RequestTimeout", "allocated": "BootTimeout", "terminating": "TerminateTimeout"}


def launch(pool: PoolState, tick: PoolTick) -> None:
    spec, chosen = pool.spec, _next_to_launch(pool)
    if not chosen:
        return
    if pool.observed_at is None and pool.unanswered_since is None:
        pool.unanswered_since = tick.now
    pool.instances.send_transitions(tick)
    request_id = f"{spec.pool}-{tick.next_seq():x}"
    counts = dict(sorted(Counter(instance.node_type for instance in chosen).items()))
    node_types = {name: spec.node_types[name] for name in counts}
    header = tick.next_header(chosen[0].reason, spec.request_timeout)
    command = tick.send_command(InstanceLaunch(**header, request_id=request_id, shape=counts, node_types=node_types))
    for instance in chosen:
        pool.instances.request(instance, request_id, command.id, tick.now)


def inherited(pool: PoolState, instance: Instance) -> bool:
    """Whether an earlier pool of this name launched the instance. A request id ends in a `seq`, which tells when."""
    name, _, seq = (instance.request_id or "").rpartition("-")
    first = f"{seq_at(pool.created_at):x}"
    return name == pool.spec.pool and len(seq) == len(first) and seq < first


def _next_to_launch(pool: PoolState) -> list[Instance]:
    """The queued instances that get a launch slot, chosen round-robin by node type.

    No type may fill the last tenth of the slots, so that a type which is stuck cannot stop the others.
    """
    limit = pool.spec.max_concurrent_launches
    each = max(1, limit - max(1, limit // 10)) if len(pool.spec.node_types) > 1 else limit
    requested = Counter(instance.node_type for instance in pool.instances if instance.state == "requested")
    queues: dict[str, deque[Instance]] = {}
    for instance in pool.instances.queued():
        queues.setdefault(instance.node_type, deque()).append(instance)
    chosen = []
    for _ in range(limit - requested.total()):
        name = min((name for name, queue in queues.items() if queue), key=requested.__getitem__, default=None)
        if name is None or requested[name] >= each:
            break
        requested[name] += 1
        chosen.append(queues[name].popleft())
    return chosen


def deadline(pool: PoolState, instance: Instance) -> float | None:
    """When the instance's present state times out, if that state has a time-out."""
    if (setting := TIMEOUTS.get(instance.state)) is None or _no_longer_awaited(instance):
        return None
    if instance.cloud_id is None and instance.requested_at is not None:
        return instance.requested_at + pool.spec.request_timeout
    wait: float = getattr(pool.spec, setting)
    if instance.state == "termination_failed":
        wait = backoff_s(FIRST_RETRY_S, instance.terminations, wait)
    return instance.since + wait


def time_out(pool: PoolState, tick: PoolTick) -> None:
    for instance in pool.instances:
        if (due := _give_up_at(pool, instance, tick.now)) is not None:
            tick.watch(due)
            if tick.timed_out(due):
                _give_up(pool, instance, tick.now)


def watch_deadlines(pool: PoolState, tick: PoolTick) -> None:
    """Asks for a tick for each time-out that began in this tick."""
    for instance in pool.instances:
        if instance.since == tick.now and (due := _give_up_at(pool, instance, tick.now)) is not None:
            tick.watch(due)
            if tick.timed_out(due):
                tick.requeue_at(tick.now)


def _give_up_at(pool: PoolState, instance: Instance, now: float) -> float | None:
    due = deadline(pool, instance)
    if due is None or pool.actuator.stopped_reporting(now):
        return None
    return max(due, pool.resumed_at + CATCH_UP_S)


def _no_longer_awaited(instance: Instance) -> bool:
    return instance.foreign and instance.staying and instance.notice is not None


def _give_up(pool: PoolState, instance: Instance, now: float) -> None:
    move, code = pool.instances.move, TIMEOUT_CODES.get(instance.state)
    if instance.foreign and instance.staying:  # The pool stops waiting for a foreign instance, but may not end one.
        pool.instances.give_notice(instance, "evicted")
        pool.schedule_at = now
        return
    # A time-out that spans an outage of the actuator is no fault of the node type.
    if instance.staying and instance.since > pool.resumed_at and code is not None:
        pool.launch_failed(instance, code, None, now)
    if instance.state == "terminating" and instance.cloud_id is None:
        move(instance, "gone", "timeout", now)
        return
    move(instance, "timeout", "timeout", now, code)
    move(instance, "retry", "retry", now)
