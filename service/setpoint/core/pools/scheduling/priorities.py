"""Priorities in an elastic pool. While it can buy no more, the lower ones are limited to what the higher ones leave."""

from collections import Counter

from setpoint.core.pools.packing.resources import Amounts, ResourceShape
from setpoint.core.pools.scheduling.catalogue import Catalogue
from setpoint.core.pools.scheduling.provisioner import Provisioner
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.values import MAX_COUNT


def limit_lower_priorities(pool: PoolState, may_limit: bool, now: float) -> None:
    """Sets every deployment's grant. The highest priority among those that compete is never limited."""
    shares = pool.shares
    capacity, competing = _competition(pool, now) if may_limit and shares.have_priorities else ({}, {})
    shares.divide(capacity, competing, now)
    highest = max(map(shares.priority_of, competing), default=0)
    for name, share in shares.by_name.items():
        if name not in competing:
            share.entitled, share.due, share.short = share.wanted, share.wanted, False
        limited = share.want.priority < highest and share.due < share.wanted
        shares.grant(name, share.due if limited else None, False, now)


def capacity_of(pool: PoolState) -> Amounts:
    """The resources of all the instances that are meant to stay."""
    catalogue, capacity = Catalogue(pool.spec), Counter[str]()
    for instance in _staying(pool):
        capacity.update(catalogue.capacity_of(instance))
    return dict(capacity)


def _staying(pool: PoolState) -> list[Instance]:
    return [it for it in pool.instances if it.staying and it.notice in (None, "consolidation")]


def _competition(pool: PoolState, now: float) -> tuple[Amounts, dict[str, int]]:
    """The room for the deployments that fit on the present instances and for which none may be bought, and their wants.

    A want is cut to what those instances could hold, so that nobody yields to a replica that would find no place.
    """
    provisioner, capacity = Provisioner(pool, now), capacity_of(pool)
    present, for_sale = Counter(instance.node_type for instance in _staying(pool)), provisioner.within_limits()
    for request in pool.demands.requests.values():
        for key, count in request.counts.items() if request.seq < 0 else ():  # It is no deployment's.
            pool.demands.shapes[key].add_to(capacity, -count)
    competing = {}
    for name, share in pool.shares.by_name.items():
        members = [ResourceShape.of(each, None) for each in share.want.members or [share.want.resources]]
        members = [shape for shape in members if shape.needs]
        places = min((_places(shape, present, provisioner.catalogue) for shape in members), default=share.wanted)
        if not (share.wanted and places):
            continue
        if all(provisioner.catalogue.node_types_for(shape) & for_sale for shape in members):
            ResourceShape.of(share.want.resources, None).add_to(capacity, -share.held)
        else:
            competing[name] = min(share.wanted, places)
    return {name: max(amount, 0) for name, amount in capacity.items()}, competing


def _places(shape: ResourceShape, present: Counter[str], catalogue: Catalogue) -> int:
    """How many of that shape the present instances would hold if they were empty."""
    node_types = catalogue.node_types_for(shape)
    return sum(present[name] * shape.times_in(catalogue.capacity[name], MAX_COUNT) for name in node_types)
