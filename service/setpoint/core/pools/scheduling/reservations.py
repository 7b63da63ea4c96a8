"""Chooses the cheapest running instances that hold a pool's bundles, when more run than the bundles need."""

from collections import Counter

from setpoint.core.pools.packing.bin_packing import EPSILON, Offer, Quota, cheapest_mix, cost, packed
from setpoint.core.pools.packing.resources import ResourceShape
from setpoint.core.pools.scheduling.catalogue import Catalogue
from setpoint.core.pools.scheduling.free_capacity import FreeCapacity
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance


def repack_reservations(pool: PoolState, catalogue: Catalogue, now: float) -> None:
    """Moves reservations onto the cheapest instances. Those left empty are drained like any idle instance."""
    demands, (kept, optional) = pool.demands, _split_running(pool, catalogue)
    holders = [instance for alike in optional.values() for instance in alike if instance.bundles]
    contents = Counter[ResourceShape]()
    for instance in holders:
        contents.update({demands.shapes[key]: count for key, count in instance.bundles.items()})
    assignments, rest = FreeCapacity(pool, catalogue, kept).allocate_all(contents)
    offers = [
        Offer(name, alike[0].price, catalogue.capacity[name], len(alike), catalogue.shapes_on(name, rest))
        for name, alike in optional.items()
    ]
    mix = cheapest_mix(rest, offers, Quota(len(pool.instances.live)))
    if packed(mix) != rest or cost(mix) > sum(instance.price for instance in holders) - EPSILON:
        return
    for purchase in mix:
        alike = optional[purchase.offer.node_type]
        for shape, count in purchase.contents.items():
            assignments[shape] += [(instance, count) for instance in alike[: purchase.count]]
        del alike[: purchase.count]
    for instance in holders:
        demands.release_all(instance, now)
    for shape in assignments:
        for instance, count in assignments[shape]:
            demands.reserve(instance, shape, count, now)


def _split_running(pool: PoolState, catalogue: Catalogue) -> tuple[list[Instance], dict[str, list[Instance]]]:
    """The running instances that stay whatever is reserved on them, and the others by type, each fullest first."""
    running = [it for it in catalogue.best_first(pool.instances) if it.in_service and it.launched_as is None]
    counts, kept, optional = Counter[str](), [], dict[str, list[Instance]]()
    for instance in sorted(running, key=lambda it: not (it.replicas or pool.may_run_unknown_work(it))):
        counts[instance.node_type] += 1
        if (
            instance.replicas
            or pool.may_run_unknown_work(instance)
            or counts[instance.node_type] <= pool.minimum(instance.node_type)
        ):
            kept.append(instance)
        elif instance.node_type in catalogue.capacity:
            optional.setdefault(instance.node_type, []).append(instance)
    return kept, optional
