"""When more instances run than demand needs, which are kept for it: the cheapest that hold it."""

from collections import Counter

from setpoint.core.pools.catalogue import Catalogue
from setpoint.core.pools.instances import Instance
from setpoint.core.pools.mix import EPSILON, Allowance, Offer, cheapest_mix, cost, held
from setpoint.core.pools.room import Room
from setpoint.core.pools.shapes import Shape
from setpoint.core.pools.state import PoolState


def thin_out(pool: PoolState, catalogue: Catalogue, now: float) -> None:
    """It only moves reservations. The instances that lose theirs are idle, and go as any other."""
    demands, (kept, optional) = pool.demands, _sort_out(pool, catalogue)
    holders = [instance for alike in optional.values() for instance in alike if instance.bundles]
    load = Counter[Shape]()
    for instance in holders:
        load.update({demands.shapes[key]: count for key, count in instance.bundles.items()})
    seats, rest = Room(pool, catalogue, kept).take_all(load)
    offers = [
        Offer(name, alike[0].price, catalogue.capacity[name], len(alike), catalogue.guests(name, rest))
        for name, alike in optional.items()
    ]
    mix = cheapest_mix(rest, offers, Allowance(len(pool.instances.live)))
    if held(mix) != rest or cost(mix) > sum(instance.price for instance in holders) - EPSILON:
        return
    for purchase in mix:
        alike = optional[purchase.offer.node_type]
        for shape, count in purchase.load.items():
            seats[shape] += [(instance, count) for instance in alike[: purchase.count]]
        del alike[: purchase.count]
    for instance in holders:
        demands.vacate(instance, now)
    for shape in seats:
        for instance, count in seats[shape]:
            demands.hold(instance, shape, count, now)


def _sort_out(pool: PoolState, catalogue: Catalogue) -> tuple[list[Instance], dict[str, list[Instance]]]:
    """The running instances that stay whatever is reserved on them, and the others by type. Both fullest first."""
    running = [it for it in catalogue.best_first(pool.instances) if it.in_service and it.launched_as is None]
    counts, kept, optional = Counter[str](), [], dict[str, list[Instance]]()
    for instance in sorted(running, key=lambda it: not (it.tenants or pool.closed(it))):
        counts[instance.node_type] += 1
        if instance.tenants or pool.closed(instance) or counts[instance.node_type] <= pool.minimum(instance.node_type):
            kept.append(instance)
        elif instance.node_type in catalogue.capacity:
            optional.setdefault(instance.node_type, []).append(instance)
    return kept, optional
