"""Drains the instances that are idle, and those under notice whose work has left."""

from collections import Counter

from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance


def idle(pool: PoolState) -> list[tuple[Instance, float]]:
    """The idle instances above their type's minimum, each with the time at which its drain is due."""
    running = [it for it in pool.instances if it.in_service]
    counts, found = Counter(it.node_type for it in running), []
    for instance in sorted((it for it in running if it.empty), key=lambda it: it.used_at):
        needed = pool.may_run_unknown_work(instance) or pool.awaits_replicas(instance)
        if not needed and counts[instance.node_type] > pool.minimum(instance.node_type):
            counts[instance.node_type] -= 1
            found.append((instance, max(instance.used_at, pool.idle_from) + pool.spec.idle_timeout))
    return found


def scale_down(pool: PoolState, tick: PoolTick) -> None:
    _drain_under_notice(pool, tick)
    for instance, due in idle(pool):
        tick.watch(due)
        if tick.timed_out(due):
            pool.instances.move(instance, "unwanted", "idle", tick.now)


def _drain_under_notice(pool: PoolState, tick: PoolTick) -> None:
    """Drains each instance under notice once its work has somewhere else to run."""
    booting = any(instance.bundles and instance.state != "running" for instance in pool.instances)
    bundles_wait = booting or pool.has_shortage("WaitingForCapacity")
    for instance in pool.instances:
        if not instance.staying or instance.notice is None:
            continue
        if instance.replicas or instance.foreign or (instance.adopted and pool.placements.unlocated):
            continue
        may_serve = bundles_wait and instance.notice == "interrupted" and instance.state == "running"
        deadline = instance.used_at + pool.spec.drain_timeout
        if may_serve:
            tick.watch(deadline)
        if not may_serve or tick.timed_out(deadline):
            pool.instances.move(instance, "unwanted", instance.notice, tick.now)
