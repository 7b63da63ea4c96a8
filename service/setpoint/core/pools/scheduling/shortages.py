"""Explains why some demand has no room."""

from collections.abc import Iterable, Mapping, Sequence

from setpoint.core.pools.packing.bin_packing import ShapeCounts
from setpoint.core.pools.packing.resources import Amounts, ResourceShape, total
from setpoint.core.pools.scheduling.provisioner import Provisioner
from setpoint.core.pools.state.placements import GroupShape
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.conditions import Condition, ConditionType

MAX_SHOWN = 3
MAX_SHAPE_TEXT = 200


def explain_shortages(
    provisioner: Provisioner, bundles: ShapeCounts, queue: Mapping[GroupShape, Sequence[str]]
) -> None:
    """Sets the pool's conditions, and the cause that each waiting deployment is told."""
    pool, placements = provisioner.pool, provisioner.pool.placements
    short: dict[GroupShape, int] = {((shape, 1),): count for shape, count in bundles.items() if count}
    short |= {group: len(keys) for group, keys in queue.items() if keys}
    causes = dict(zip(short, map(_Causes(provisioner).of, short), strict=True)) if short else {}
    sentences: dict[ConditionType, list[str]] = {}
    unmet = Amounts()
    for group, count in short.items():
        condition, cause = causes[group]
        what = " + ".join(f"{count * each:,} x {str(shape)[:MAX_SHAPE_TEXT]}" for shape, each in group)
        sentences.setdefault(condition, []).append(f"No room for {what}: {cause}.")
        for shape, each in group:
            shape.add_to(unmet, count * each)
    pool.unmet = total([unmet])
    since = {condition.type: condition.since for condition in pool.shortage_conditions}
    pool.shortages = [
        Condition(type_, since.get(type_, provisioner.now), _abridged(said)) for type_, said in sentences.items()
    ]
    retries = _retries(pool) if "WaitingForCapacity" in since else []
    retry = f"trying again: {_failures(pool, {instance.node_type for instance in retries})}"
    pool.retrying = None
    if retries and not pool.has_shortage("WaitingForCapacity"):
        pool.retrying = Condition("WaitingForCapacity", since["WaitingForCapacity"], f"No room yet; {retry}.")
    retried_pages = {placements.by_key[key].page for instance in retries for key in instance.replicas}
    for name in placements.waiting_pages():
        if pool.spec.mode == "shadow":
            placements.explain(name, "it is in shadow mode", blocked=True)
        elif (group := placements.pages[name].group) in causes:
            placements.explain(name, causes[group][1], blocked=True)
        elif name in retried_pages:
            placements.explain(name, retry, blocked=True)
        else:
            placements.explain(name, "instances are on their way", blocked=False)


def _retries(pool: PoolState) -> list[Instance]:
    """The launches of node types whose last launch failed. A shortage lasts until the cloud grants one."""
    failing = {name for name, backoff in pool.backoff.by_type.items() if backoff.failures}
    return [it for it in pool.instances if it.state in ("queued", "requested") and it.node_type in failing]


def _failures(pool: PoolState, node_types: Iterable[str]) -> str:
    return ", ".join(f"{name} ({pool.backoff.by_type[name].code})" for name in sorted(node_types)[:MAX_SHOWN])


def _abridged(sentences: list[str]) -> str:
    more = [f"And {len(sentences) - MAX_SHOWN:,} more."] if len(sentences) > MAX_SHOWN else []
    return " ".join(sentences[:MAX_SHOWN] + more)


class _Causes:
    """Finds the limit or the backoff that keeps a group from being placed."""

    def __init__(self, provisioner: Provisioner) -> None:
        self.provisioner, self.quota = provisioner, provisioner.quota()
        self.offers = {offer.node_type: offer for offer in provisioner.offers()}

    def of(self, group: GroupShape) -> tuple[ConditionType, str]:
        spec, quota = self.provisioner.pool.spec, self.quota
        if not all(self.provisioner.catalogue.node_types_for(shape) for shape, _ in group):
            return "Infeasible", "no node type has those resources in that market"
        if quota.instances <= 0:
            return "AtMax", f"max_instances ({spec.max_instances:,}) is reached"
        for shape, _ in group:
            if (cause := self._of_member(shape)) is not None:
                return cause
        cheapest = sum(count * min(self.offers[name].price for name in self._open(shape)) for shape, count in group)
        if cheapest > quota.hourly_cost:
            return "CostCapped", f"more would pass max_hourly_cost ({spec.max_hourly_cost:g})"
        return "AtMax", "a whole group would pass max_instances or a node type's max"

    def _of_member(self, shape: ResourceShape) -> tuple[ConditionType, str] | None:
        if self._open(shape):
            return None
        node_types = self.provisioner.catalogue.node_types_for(shape)
        if in_backoff := [name for name in node_types if self._in_backoff(name, shape)]:
            return "WaitingForCapacity", f"in backoff: {_failures(self.provisioner.pool, in_backoff)}"
        return "AtMax", "every node type that fits is at its max"

    def _in_backoff(self, name: str, shape: ResourceShape) -> bool:
        provisioner = self.provisioner
        return name not in self.offers or (
            provisioner.can_wait(shape) and provisioner.pool.backoff.recently_reclaimed(name, provisioner.now)
        )

    def _open(self, shape: ResourceShape) -> list[str]:
        ready = (name for name in self.provisioner.catalogue.node_types_for(shape) if not self._in_backoff(name, shape))
        return [name for name in ready if self.quota.bought.get(name, 0) < self.offers[name].headroom]
