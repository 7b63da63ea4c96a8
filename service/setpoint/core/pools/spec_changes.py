"""What a new spec means for the instances that a pool already has."""

from math import inf

from setpoint.core.pools.packing.resources import NodeCapacity
from setpoint.core.pools.state.pool_state import WHOLE_POOL, PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.specs import PoolSpec


def apply_spec(pool: PoolState, new: PoolSpec, now: float) -> None:
    old = pool.spec
    if old.mode == "shadow" or _offerings(old) != _offerings(new):
        for instance in pool.instances.queued():  # The next scheduling pass buys what is cheapest now.
            pool.instances.move(instance, "unwanted", "unneeded", now)
    if old.mode == "shadow":
        pool.instances.unsent, pool.idle_from = [], now
    for instance in pool.instances:
        _reprice(instance, old, new)
    pool.backoff.keep_only(new.node_types)
    pool.lowered |= _lowered(old, new)
    pool.spec = new


def _offerings(spec: PoolSpec) -> dict[str, tuple[NodeCapacity, float]]:
    return {name: (NodeCapacity.of(node_type), node_type.price) for name, node_type in spec.node_types.items()}


def _reprice(instance: Instance, old: PoolSpec, new: PoolSpec) -> None:
    """Gives the instance its type's new price, unless the type now describes another machine."""
    before, after = old.node_types.get(instance.node_type), new.node_types.get(instance.node_type)
    if before == after:
        return
    if instance.launched_as is None and before is not None:
        instance.launched_as = NodeCapacity.of(before)
    if after is not None and instance.launched_as in (None, NodeCapacity.of(after)):
        instance.launched_as, instance.price = None, after.price


def _lowered(old: PoolSpec, new: PoolSpec) -> set[str]:
    maximum = {name: _bound(node_type.max) for name, node_type in new.node_types.items()}
    lowered = {name for name, node_type in old.node_types.items() if maximum.get(name, -1) < _bound(node_type.max)}
    if new.max_instances < old.max_instances or _bound(new.max_hourly_cost) < _bound(old.max_hourly_cost):
        lowered.add(WHOLE_POOL)
    return lowered


def _bound(limit: float | None) -> float:
    return inf if limit is None else limit
