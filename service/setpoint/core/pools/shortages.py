"""Why some demand has no room, in words."""

from collections.abc import Mapping, Sequence

from setpoint.core.pools.buyer import Buyer
from setpoint.core.pools.mix import Load
from setpoint.core.pools.shapes import Amounts, Shape, total
from setpoint.core.pools.tenants import Kind
from setpoint_schemas.conditions import Condition, ConditionType

MAX_SHOWN = 3
MAX_SHAPE_TEXT = 200


def explain_shortages(buyer: Buyer, bundles: Load, queue: Mapping[Kind, Sequence[str]]) -> None:
    """Sets the pool's conditions, and what each page of claims is told."""
    pool, tenants = buyer.pool, buyer.pool.tenants
    short: dict[Kind, int] = {((shape, 1),): count for shape, count in bundles.items() if count}
    short |= {kind: len(keys) for kind, keys in queue.items() if keys}
    causes = dict(zip(short, map(_Causes(buyer).of, short), strict=True)) if short else {}
    sentences: dict[ConditionType, list[str]] = {}
    unmet = Amounts()
    for kind, count in short.items():
        condition, cause = causes[kind]
        what = " + ".join(f"{count * each:,} x {str(shape)[:MAX_SHAPE_TEXT]}" for shape, each in kind)
        sentences.setdefault(condition, []).append(f"No room for {what}: {cause}.")
        for shape, each in kind:
            shape.add_to(unmet, count * each)
    pool.unmet = total([unmet])
    since = {condition.type: condition.since for condition in pool.shortages}
    pool.shortages = [Condition(type_, since.get(type_, buyer.now), _first(said)) for type_, said in sentences.items()]
    for name in tenants.waiting_pages():
        if pool.spec.mode == "shadow":
            tenants.explain(name, "it is in shadow mode", blocked=True)
        elif (kind := tenants.pages[name].kind) in causes:
            tenants.explain(name, causes[kind][1], blocked=True)
        else:
            tenants.explain(name, "instances are on their way", blocked=False)


def _first(sentences: list[str]) -> str:
    more = [f"And {len(sentences) - MAX_SHOWN:,} more."] if len(sentences) > MAX_SHOWN else []
    return " ".join(sentences[:MAX_SHOWN] + more)


class _Causes:
    def __init__(self, buyer: Buyer) -> None:
        self.buyer, self.allowance = buyer, buyer.allowance()
        self.offers = {offer.node_type: offer for offer in buyer.offers()}

    def of(self, kind: Kind) -> tuple[ConditionType, str]:
        spec, allowance = self.buyer.pool.spec, self.allowance
        if not all(self.buyer.catalogue.hosts(shape) for shape, _ in kind):
            return "Infeasible", "no node type has those resources in that market"
        if allowance.instances <= 0:
            return "AtMax", f"max_instances ({spec.max_instances:,}) is reached"
        for shape, _ in kind:
            if (cause := self._of_member(shape)) is not None:
                return cause
        cheapest = sum(count * min(self.offers[name].price for name in self._open(shape)) for shape, count in kind)
        if cheapest > allowance.hourly_cost:
            return "CostCapped", f"more would pass max_hourly_cost ({spec.max_hourly_cost:g})"
        return "AtMax", "a whole group would pass max_instances or a node type's max"

    def _of_member(self, shape: Shape) -> tuple[ConditionType, str] | None:
        if self._open(shape):
            return None
        hosts = self.buyer.catalogue.hosts(shape)
        if resting := sorted(name for name in hosts if self._resting(name, shape)):
            backoffs = self.buyer.pool.failures.backoffs
            named = ", ".join(f"{name} ({backoffs[name].code})" for name in resting[:MAX_SHOWN])
            return "WaitingForCapacity", f"in backoff: {named}"
        return "AtMax", "every node type that fits is at its max"

    def _resting(self, name: str, shape: Shape) -> bool:
        buyer = self.buyer
        return name not in self.offers or (buyer.can_wait(shape) and buyer.pool.failures.shunned(name, buyer.now))

    def _open(self, shape: Shape) -> list[str]:
        ready = (name for name in self.buyer.catalogue.hosts(shape) if not self._resting(name, shape))
        return [name for name in ready if self.allowance.bought.get(name, 0) < self.offers[name].headroom]
