"""Removes instances when a pool is over its limits, or when their node type has left its spec."""

from collections import Counter
from collections.abc import Iterable
from math import ceil, inf

from setpoint.core.base.percent import resolve_count_or_percent
from setpoint.core.pools.packing.bin_packing import EPSILON
from setpoint.core.pools.state.lifecycle import STAYING
from setpoint.core.pools.state.pool_state import WHOLE_POOL, PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.specs import PoolSpec


class _LimitUsage:
    """The count and cost of some instances. The `over_` methods say whether an instance is part of an excess."""

    def __init__(self, spec: PoolSpec, instances: Iterable[Instance]) -> None:
        self.spec, self.by_type, self.count, self.cost = spec, Counter[str](), 0, 0.0
        for instance in instances:
            self.add(instance, 1)

    def add(self, instance: Instance, times: int) -> None:
        self.by_type[instance.node_type] += times
        self.count += times
        self.cost += instance.price * times

    def over_type(self, instance: Instance) -> bool:
        node_type = self.spec.node_types.get(instance.node_type)
        return node_type is None or (node_type.max is not None and self.by_type[instance.node_type] > node_type.max)

    def over_pool(self, instance: Instance) -> bool:
        budget = self.spec.max_hourly_cost
        over_cost = budget is not None and self.cost > budget + EPSILON and instance.price > 0
        return over_cost or self.count > self.spec.max_instances


def trim_queue(pool: PoolState, now: float) -> None:
    """Cancels the queued instances that would pass a limit, counting every instance that the pool knows of."""
    if queued := pool.instances.queued():
        usage = _LimitUsage(pool.spec, pool.instances)
        for instance in reversed(queued):
            if usage.over_type(instance) or usage.over_pool(instance):
                usage.add(instance, -1)
                pool.instances.move(instance, "unwanted", "limit", now)


def enforce_limits(pool: PoolState, now: float) -> None:
    """Ends the instances that exceed a limit.

    An instance of a removed type only gets a notice, so that its replicas serve until they are replaced.
    """
    excess, pool.lowered = _excess(pool), set()
    staying = _LimitUsage(pool.spec, (instance for instance in pool.instances if excess and instance.staying))
    for instance in excess:
        if not _on_removed_type(pool, instance) or staying.over_pool(instance):
            staying.add(instance, -1)
            pool.instances.move(instance, "unwanted", "limit", now)
        elif instance.notice != "evicted":
            pool.instances.give_notice(instance, "evicted")


def drain_removed_types(pool: PoolState, now: float) -> None:
    """Drains instances of removed types a few at a time, when a limit leaves no room for their replacements."""
    if pool.has_shortage("AtMax", "CostCapped") and all(instance.state == "running" for instance in pool.instances):
        removed = [instance for instance in pool.instances if _on_removed_type(pool, instance)]
        at_once = max(1, resolve_count_or_percent(pool.spec.max_disruption, len(pool.instances.live), ceil))
        for instance in removed[:at_once]:
            pool.instances.move(instance, "unwanted", "limit", now)


def _on_removed_type(pool: PoolState, instance: Instance) -> bool:
    serving = instance.state == "running" and bool(instance.replicas) and not instance.foreign
    return serving and instance.node_type not in pool.spec.node_types


def _excess(pool: PoolState) -> list[Instance]:
    """The least useful instances that must go for the pool to be within its limits.

    Busy instances that Setpoint did not launch are evicted only after a limit was lowered.
    """

    def subject_to(instance: Instance, *limits: str) -> bool:
        return not instance.foreign or not pool.lowered.isdisjoint(limits)

    def over_type(instance: Instance) -> bool:
        return usage.over_type(instance) and subject_to(instance, instance.node_type)

    def over_pool(instance: Instance) -> bool:
        return usage.over_pool(instance) and subject_to(instance, WHOLE_POOL)

    def over_pool_and_minimum(instance: Instance) -> bool:
        return over_pool(instance) and usage.by_type[instance.node_type] > pool.minimum(instance.node_type)

    def priority(instance: Instance) -> float:
        return max(map(pool.priority_of, instance.replicas), default=-inf)

    staying = [it for it in pool.instances if it.staying and it.notice != "interrupted"]
    counted = [it for it in reversed(staying) if subject_to(it, it.node_type, WHOLE_POOL)]
    counted.sort(key=lambda it: (-STAYING[it.state], it.busy or not it.empty, priority(it), len(it.replicas), it.busy))
    usage, excess = _LimitUsage(pool.spec, counted), dict[str, Instance]()
    for over in (over_type, over_pool_and_minimum, over_pool):
        for instance in counted:
            if instance.id not in excess and over(instance):
                excess[instance.id] = instance
                usage.add(instance, -1)
    # Removing an expensive instance last may have made room for one that was removed earlier.
    for instance in reversed(list(excess.values())):
        usage.add(instance, 1)
        if over_type(instance) or over_pool(instance):
            usage.add(instance, -1)
        else:
            del excess[instance.id]
    return list(excess.values())
