"""Which instances go: those over a limit, those that are idle, and all of them when the pool is deleted."""

from collections import Counter

from setpoint.core.pools.instances import Instance
from setpoint.core.pools.lifecycle import STAYING
from setpoint.core.pools.mix import EPSILON
from setpoint.core.pools.state import PoolState
from setpoint.core.turn import Turn


def over_limits(pool: PoolState, strangers_too: bool) -> list[Instance]:
    """The least useful ones. Busy strangers are counted only on the operator's word: a limit that was lowered."""
    spec = pool.spec
    counted = [it for it in pool.instances if it.staying and it.notice != "interrupted"]
    counted = [it for it in reversed(counted) if strangers_too or not it.foreign]
    counts, cost = Counter(it.node_type for it in counted), sum(it.price for it in counted)
    maximum = {name: len(counted) if it.max is None else it.max for name, it in spec.node_types.items()}
    counted.sort(key=lambda it: (-STAYING[it.state], it.busy or not it.empty, len(it.tenants), it.busy))

    def over_type(instance: Instance) -> bool:
        return counts[instance.node_type] > maximum.get(instance.node_type, 0)

    def over_pool(instance: Instance) -> bool:
        dear = spec.max_hourly_cost is not None and cost > spec.max_hourly_cost + EPSILON and instance.price > 0
        return dear or len(counted) - len(victims) > spec.max_instances

    def over_pool_and_minimum(instance: Instance) -> bool:
        return over_pool(instance) and counts[instance.node_type] > pool.minimum(instance.node_type)

    victims: dict[str, Instance] = {}
    for over in (over_type, over_pool_and_minimum, over_pool):
        for instance in counted:
            if instance.id not in victims and over(instance):
                victims[instance.id] = instance
                counts[instance.node_type] -= 1
                cost -= instance.price
    return list(victims.values())


def enforce_limits(pool: PoolState, now: float) -> None:
    for instance in over_limits(pool, pool.limits_lowered):
        pool.instances.move(instance, "unwanted", "limit", now)
    pool.limits_lowered = False


def idle(pool: PoolState) -> list[tuple[Instance, float]]:
    """Those that may go for being idle, each with the time at which it does."""
    running = [it for it in pool.instances if it.state == "running" and it.notice is None]
    counts, found = Counter(it.node_type for it in running), []
    for instance in sorted((it for it in running if it.empty), key=lambda it: it.used_at):
        needed = pool.closed(instance) or pool.awaits_replicas(instance)
        if not needed and counts[instance.node_type] > pool.minimum(instance.node_type):
            counts[instance.node_type] -= 1
            found.append((instance, max(instance.used_at, pool.idle_from) + pool.spec.idle_timeout))
    return found


def drain_unused(pool: PoolState, turn: Turn) -> None:
    for instance in pool.instances:
        # Under notice, replicas serve on until their replacements are ready. A drain would end them.
        serving = instance.tenants or instance.foreign or (instance.adopted and pool.tenants.unlocated)
        if instance.staying and instance.notice is not None and not serving:
            pool.instances.move(instance, "unwanted", instance.notice, turn.now)
    for instance, due in idle(pool):
        if turn.timed_out(due):
            pool.instances.move(instance, "unwanted", "idle", turn.now)


def own(pool: PoolState) -> list[Instance]:
    """Those that Setpoint started, or has begun to stop."""
    return [it for it in pool.instances if it.request_id is not None or it.cloud_id is None or not it.staying]
