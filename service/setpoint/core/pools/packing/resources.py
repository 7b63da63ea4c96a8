"""Amounts of resources, in millionths, so that fractions add up exactly."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from setpoint_schemas.specs import NodeType
from setpoint_schemas.values import Market

UNIT = 1_000_000
MAX_SHOWN = 64

Amounts = dict[str, int]


def amounts(resources: Mapping[str, float]) -> Amounts:
    """Converts resources to millionths, rounding down so that six sixths fit in one."""
    return {name: max(1, int(amount * UNIT + 1e-3)) for name, amount in sorted(resources.items()) if amount > 0}


def units(packed: Mapping[str, int]) -> dict[str, float]:
    return {name: amount / UNIT for name, amount in sorted(packed.items()) if amount}


def total(parts: Iterable[Amounts]) -> dict[str, float]:
    """The sum of some amounts in whole units, for display. Only the largest resources are named."""
    summed = Counter[str]()
    for part in parts:
        summed.update(part)
    return units(dict(summed.most_common(MAX_SHOWN)))


class NodeCapacity(Struct, frozen=True, array_like=True):
    """The resources and the market of one instance of a node type."""

    capacity: Amounts
    market: Market

    @classmethod
    def of(cls, node_type: NodeType) -> "NodeCapacity":
        return cls(amounts(node_type.resources), node_type.market)


class ResourceShape(Struct, frozen=True, array_like=True):
    """The resources that one bundle, or one member of a replica, needs on a single instance."""

    needs: tuple[tuple[str, int], ...]
    market: Market | None = None
    managed: bool = False  # Setpoint places this work, and keeps it off instances that run unknown work.
    covered: bool = False

    @classmethod
    def of(
        cls, resources: Mapping[str, float], market: Market | None, managed: bool = False, covered: bool = False
    ) -> "ResourceShape":
        return cls(tuple(amounts(resources).items()), market, managed, covered)

    def __str__(self) -> str:
        written = ", ".join(f"{name}: {amount:.12g}" for name, amount in units(dict(self.needs)).items())
        return f"{{{written}}}" + (f" ({self.market})" if self.market else "")

    def times_in(self, free: Mapping[str, int], most: int) -> int:
        """How many of this shape fit in `free`, up to `most`."""
        for name, amount in self.needs:
            fit = free.get(name, 0) // amount
            if fit < most:
                if fit <= 0:
                    return 0
                most = fit
        return most

    def share_of(self, capacity: Mapping[str, int]) -> float:
        """The largest share that this shape takes of any one resource. The shape must fit in `capacity`."""
        return max((amount / capacity[name] for name, amount in self.needs), default=0.0)

    def add_to(self, packed: Amounts, count: int) -> None:
        for name, amount in self.needs:
            packed[name] = packed.get(name, 0) + amount * count
