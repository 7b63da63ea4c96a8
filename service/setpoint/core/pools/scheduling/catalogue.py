"""What each node type, and each instance, can hold."""

from collections.abc import Iterable

from setpoint.core.pools.packing.resources import Amounts, ResourceShape, amounts
from setpoint.core.pools.state.lifecycle import STAYING
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.specs import PoolSpec


class Catalogue:
    def __init__(self, spec: PoolSpec) -> None:
        self._types = spec.node_types
        self.capacity = {name: amounts(node_type.resources) for name, node_type in self._types.items()}
        self._node_types_for: dict[ResourceShape, frozenset[str]] = {}

    def node_types_for(self, shape: ResourceShape) -> frozenset[str]:
        if shape not in self._node_types_for:
            sold = (name for name, node_type in self._types.items() if shape.market in (None, node_type.market))
            self._node_types_for[shape] = frozenset(name for name in sold if shape.times_in(self.capacity[name], 1))
        return self._node_types_for[shape]

    def shapes_on(self, node_type: str, shapes: Iterable[ResourceShape]) -> frozenset[ResourceShape]:
        return frozenset(shape for shape in shapes if node_type in self.node_types_for(shape))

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

    def hardest_first(self, shapes: Iterable[ResourceShape]) -> list[ResourceShape]:
        def ease(shape: ResourceShape) -> tuple[int, float]:
            node_types = self.node_types_for(shape)
            return len(node_types), -min((shape.share_of(self.capacity[name]) for name in node_types), default=0.0)

        return sorted(shapes, key=ease)

    def best_first(self, instances: Iterable[Instance]) -> list[Instance]:
        """Those nearest to running. Then the busy, where work that others place already is. Then the fullest."""
        usable = (instance for instance in instances if instance.offers_room)
        return sorted(usable, key=lambda it: (STAYING[it.state], not it.busy, -self.fullness(it)))
