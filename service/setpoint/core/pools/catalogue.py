"""What each node type, and each instance, can hold."""

from collections.abc import Iterable

from setpoint.core.pools.instances import Instance
from setpoint.core.pools.lifecycle import STAYING
from setpoint.core.pools.shapes import Amounts, Shape, amounts
from setpoint_schemas.specs import PoolSpec


class Catalogue:
    def __init__(self, spec: PoolSpec) -> None:
        self._types = spec.node_types
        self.capacity = {name: amounts(node_type.resources) for name, node_type in self._types.items()}
        self._hosts: dict[Shape, frozenset[str]] = {}

    def hosts(self, shape: Shape) -> frozenset[str]:
        if shape not in self._hosts:
            sold = (name for name, node_type in self._types.items() if shape.market in (None, node_type.market))
            self._hosts[shape] = frozenset(name for name in sold if shape.times_in(self.capacity[name], 1))
        return self._hosts[shape]

    def guests(self, node_type: str, shapes: Iterable[Shape]) -> frozenset[Shape]:
        return frozenset(shape for shape in shapes if node_type in self.hosts(shape))

    def capacity_of(self, instance: Instance) -> Amounts:
        """An edit of its type may describe another machine, or correct a mistake. The lesser is safe either way."""
        capacity = self.capacity.get(instance.node_type, {})
        if (machine := instance.launched_as) is None:
            return capacity
        return {name: min(capacity[name], had) for name, had in machine.capacity.items() if name in capacity}

    def fullness(self, instance: Instance) -> float:
        """Of its most used resource. Above 1 after its type was made smaller."""
        capacity = self.capacity_of(instance)
        return max((used / capacity.get(name, 0.5) for name, used in instance.used.items()), default=0.0)

    def hardest_first(self, shapes: Iterable[Shape]) -> list[Shape]:
        def ease(shape: Shape) -> tuple[int, float]:
            hosts = self.hosts(shape)
            return len(hosts), -min((shape.share_of(self.capacity[name]) for name in hosts), default=0.0)

        return sorted(shapes, key=ease)

    def best_first(self, instances: Iterable[Instance]) -> list[Instance]:
        """Those nearest to running. Then the busy, where work that others place already is. Then the fullest."""
        usable = (instance for instance in instances if instance.offers_room)
        return sorted(usable, key=lambda it: (STAYING[it.state], not it.busy, -self.fullness(it)))
