"""Makes room for a waiting replica by moving smaller ones off an instance. Each stops once its successor is ready."""

from collections import Counter
from collections.abc import Iterator

from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.packing.resources import Amounts, ResourceShape
from setpoint.core.pools.scheduling.consolidation import INTERVAL_S, TIMEOUT_S, disruptions_allowed, shapes_of
from setpoint.core.pools.scheduling.provisioner import Provisioner
from setpoint.core.pools.state.placements import GroupShape
from setpoint.core.pools.state.pool_state import Clearance, PoolState
from setpoint.core.pools.state.registry import Instance

MAX_TRIED = 8  # Shapes that wait, and different instances for each.


def make_room(pool: PoolState, tick: PoolTick) -> None:
    """Once a minute, looks for a move that would give a place to a replica that has found none."""
    if pool.clearance is None and pool.consolidation is None and not _forbidden(pool):
        if not pool.short_of_room:
            return
        if tick.now >= pool.clear_at:
            pool.clear_at, pool.clearance = tick.now + INTERVAL_S, _propose(pool, tick.now)
            advance_clearance(pool, tick.now)
        tick.requeue_at(pool.clear_at)
    if pool.clearance is not None:
        pool.schedule_at = min(pool.schedule_at, pool.clearance.began_at + TIMEOUT_S)


def advance_clearance(pool: PoolState, now: float) -> None:
    """Keeps the smaller replicas under notice, and hands their room over when they have gone."""
    if (clearance := pool.clearance) is None:
        return
    instance, placements = pool.instances.live.get(clearance.instance), pool.placements
    remaining = [key for key in clearance.moving if instance and key in instance.replicas]
    if instance is None or not instance.in_service:
        pool.clearance = None  # The instance's own notice has taken the place of this one.
    elif clearance.waiting not in placements.waiting or now >= clearance.began_at + TIMEOUT_S or _forbidden(pool):
        placements.ask_to_move(remaining, False)
        pool.clearance, pool.clear_at = None, now + (TIMEOUT_S if clearance.waiting in placements.waiting else 0)
    elif remaining:
        placements.ask_to_move(remaining, True)
    else:
        placements.reassign(clearance.waiting, [instance], pool.instances, now)
        pool.clearance, pool.clear_at = None, now


def _forbidden(pool: PoolState) -> bool:
    return pool.spec.consolidate_after is None or pool.spec.mode == "shadow"


def _propose(pool: PoolState, now: float) -> Clearance | None:
    provisioner = Provisioner(pool, now)
    usable = provisioner.catalogue.best_first(pool.instances)
    if disruptions_allowed(pool, len(usable)) < 1:
        return None
    for key, shape in _waiting(pool):
        for instance, moving in _candidates(provisioner, usable, shape):
            others = [it for it in usable if it is not instance]
            if not provisioner.simulate(shapes_of(pool, dict.fromkeys(moving, instance)), others, urgent=False).unmet:
                return Clearance(key, instance.id, moving, now)
    return None


def _waiting(pool: PoolState) -> list[tuple[str, ResourceShape]]:
    """The oldest replica of each shape that has no instance, highest priority first."""
    placements, oldest = pool.placements, dict[ResourceShape, str]()
    for key in sorted(placements.waiting, key=lambda key: -pool.priority_of(key)):
        if not placements.by_key[key].instance_ids and (shape := _single(placements.group_of(key))):
            oldest.setdefault(shape, key)
    return [(key, shape) for shape, key in oldest.items()][:MAX_TRIED]


def _candidates(
    provisioner: Provisioner, usable: list[Instance], shape: ResourceShape
) -> list[tuple[Instance, list[str]]]:
    """Instances on which `shape` would fit without some smaller replicas, those with the fewest moves first."""
    pool, catalogue = provisioner.pool, provisioner.catalogue
    found = {}
    for instance in usable:
        suits = instance.node_type in catalogue.node_types_for(shape) and pool.admits(instance, shape)
        if suits and instance.in_service and pool.placements.waiting.keys().isdisjoint(instance.replicas):
            for moving in _moves(pool, instance, catalogue.capacity_of(instance), shape):
                moved = frozenset(Counter(map(pool.placements.group_of, moving)).items())
                found[instance.node_type, moved, *sorted(instance.used.items())] = instance, moving
    return sorted(found.values(), key=lambda candidate: len(candidate[1]))[:MAX_TRIED]


def _moves(pool: PoolState, instance: Instance, capacity: Amounts, shape: ResourceShape) -> Iterator[list[str]]:
    """The smaller replicas that must go for `shape` to fit: taking the largest first, and taking the smallest first."""
    if not shape.times_in(capacity, 1):
        return
    shapes = {key: each for key in instance.replicas if (each := _single(pool.placements.group_of(key)))}
    sizes = {key: each.share_of(capacity) for key, each in shapes.items() if each.times_in(capacity, 1)}
    smaller = sorted((key for key in sizes if sizes[key] < shape.share_of(capacity)), key=sizes.__getitem__)
    for order in (smaller[::-1], smaller):
        free = {name: total - instance.used.get(name, 0) for name, total in capacity.items()}
        for count, key in enumerate(order, 1):
            shapes[key].add_to(free, 1)
            if shape.times_in(free, 1):
                yield order[:count]
                break


def _single(group: GroupShape) -> ResourceShape | None:
    """The shape of a replica that is not a group."""
    return group[0][0] if len(group) == 1 and group[0][1] == 1 else None
