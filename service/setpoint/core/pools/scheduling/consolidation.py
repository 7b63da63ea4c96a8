"""Moves managed replicas onto fewer or cheaper instances. Nothing stops before its replacement is ready."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import ceil

from msgspec.structs import replace

from setpoint.core.base.percent import resolve_count_or_percent
from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.instances.scale_down import idle
from setpoint.core.pools.packing.bin_packing import cost
from setpoint.core.pools.packing.resources import ResourceShape
from setpoint.core.pools.scheduling.provisioner import Provisioner, ProvisioningPlan
from setpoint.core.pools.state.pool_state import Consolidation, PoolState
from setpoint.core.pools.state.registry import Instance

INTERVAL_S = 60.0
TIMEOUT_S = 1800.0
LEAST_SAVING = 0.1  # A share of the price of the emptied instances. A smaller saving does not justify a restart.
MAX_SINGLES = 8


def consolidate(pool: PoolState, tick: PoolTick) -> None:
    after = pool.spec.consolidate_after
    if pool.consolidation is None and after is not None and pool.placements.by_key:
        if tick.now >= pool.consolidate_at:
            pool.consolidate_at = tick.now + INTERVAL_S
            pool.consolidation = _propose(pool, tick.now - after, tick.now) if _is_steady(pool) else None
        tick.requeue_at(pool.consolidate_at)
    if pool.consolidation is not None:
        tick.requeue_at(pool.consolidation.began_at + TIMEOUT_S)
        _advance(pool, pool.consolidation, tick.now)


def abandon(pool: PoolState, now: float) -> None:
    for instance in _sources(pool, pool.consolidation) if pool.consolidation else ():
        pool.instances.give_notice(instance, None)
        instance.used_at = now
    pool.consolidation, pool.schedule_at = None, now


def _is_steady(pool: PoolState) -> bool:
    settled = all(instance.state == "running" for instance in pool.instances if instance.offers_room)
    return settled and not (pool.placements.unreported or pool.short_of_room or pool.clearance or idle(pool))


def disruptions_allowed(pool: PoolState, usable: int) -> int:
    """How many more instances may have their replicas moved, when `usable` of them offer room."""
    leaving = len(pool.instances.live) - usable + (pool.clearance is not None)
    return resolve_count_or_percent(pool.spec.max_disruption, usable, ceil) - leaving


def _sources(pool: PoolState, move: Consolidation) -> list[Instance]:
    sources = (pool.instances.live.get(name) for name in move.sources)
    return [it for it in sources if it and it.staying and it.notice in (None, "consolidation")]


def _advance(pool: PoolState, move: Consolidation, now: float) -> None:
    sources, targets = _sources(pool, move), [pool.instances.live.get(name) for name in move.targets]
    called_off = pool.short_of_room or pool.spec.consolidate_after is None or now >= move.began_at + TIMEOUT_S
    intact = all(it and it.offers_room for it in targets) and all(it.used_at <= move.began_at for it in sources)
    if not sources or called_off or any(map(pool.may_run_unknown_work, sources)) or not (intact or move.notified):
        abandon(pool, now)
    elif not move.notified and all(it and it.state == "running" for it in targets):
        move.notified = True
        for instance in sources:
            pool.instances.give_notice(instance, "consolidation")


def _propose(pool: PoolState, unchanged_since: float, now: float) -> Consolidation | None:
    provisioner = Provisioner(pool, now)
    usable = provisioner.catalogue.best_first(pool.instances)
    best: tuple[float, list[Instance], ProvisioningPlan] | None = None
    for sources in _candidate_sets(pool, usable, unchanged_since):
        names = {instance.id for instance in sources}
        contents = shapes_of(pool, {key: instance for instance in sources for key in instance.replicas})
        provisioning = provisioner.simulate(contents, [it for it in usable if it.id not in names], urgent=False)
        price = sum(instance.price for instance in sources)
        saving = price - cost(provisioning.purchases)
        if not provisioning.unmet and saving >= LEAST_SAVING * price and saving > (best[0] if best else 0):
            best = saving, sources, provisioning
    if best is None:
        return None
    saving, sources, provisioning = best
    targets = provisioner.commit(provisioning, "consolidation")
    return Consolidation([it.id for it in sources], [it.id for it in targets], saving, now)


def _candidate_sets(pool: PoolState, usable: list[Instance], unchanged_since: float) -> Iterator[list[Instance]]:
    """Sets of instances that might be emptied: the emptiest together, then a few different ones alone."""
    budget = disruptions_allowed(pool, len(usable))
    counts, candidates = Counter(instance.node_type for instance in usable), []
    for instance in reversed(usable):
        movable = instance.replicas and not instance.bundles and not pool.may_run_unknown_work(instance)
        spare = counts[instance.node_type] > pool.minimum(instance.node_type)
        if movable and spare and instance.used_at <= unchanged_since:
            counts[instance.node_type] -= 1
            candidates.append(instance)
    size = min(budget, len(candidates))
    while size > 1:
        yield candidates[:size]
        size = size * 2 // 3
    different = {(it.node_type, *sorted(it.used.items())): it for it in candidates}
    yield from ([instance] for instance in list(different.values())[: MAX_SINGLES if budget > 0 else 0])


def shapes_of(pool: PoolState, hosts: Mapping[str, Instance]) -> Counter[ResourceShape]:
    """The shapes that need new room if those replicas leave their hosts. A group moves whole."""
    contents = Counter[ResourceShape]()
    for key, host in hosts.items():
        market = pool.spec.node_types[host.node_type].market  # An adopted replica has not named its market.
        for shape, count in pool.placements.group_of(key):
            contents[replace(shape, market=shape.market or market)] += count
    return contents
