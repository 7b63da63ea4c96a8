"""What each node type, and each instance, can hold."""

from collections.abc import Iterable

from setpoint.core.pools.packing.resources import Amounts, ResourceShape, amounts
from setpoint.core.pools.state.lifecycle import STAYING
from setpoint.core.pools.state.registry import Instance
from setpoint_schemas.specs import PoolSpec


class Catalogue:
    """A pool's node types, with their resources in millionths and the shapes that fit on each."""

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
        """The instance's resources: the lesser of what its type offered at launch and offers now.

        An edit of a type may describe another machine or correct a mistake, and the lesser is safe in both cases.
        """
        capacity = self.capacity.get(instance.node_type, {})
        if (machine := instance.launched_as) is None:
            return capacity
        return {name: min(capacity[name], had) for name, had in machine.capacity.items() if name in capacity}

    def fullness(self, instance: Instance) -> float:
        """The used share of the instance's fullest resource, which passes 1 if its type was made smaller."""
        capacity = self.capacity_of(instance)
        # A resource that the type has lost counts as half a millionth, so that any use of it passes 1.
        return max((used / capacity.get(name, 0.5) for name, used in instance.used.items()), default=0.0)

    def hardest_first(self, shapes: Iterable[ResourceShape]) -> list[ResourceShape]:
        """Sorts shapes by how few node types hold them, and then from the largest down."""

        def ease(shape: ResourceShape) -> tuple[int, float]:
            node_types = self.node_types_for(shape)
            return len(node_types), -min((shape.share_of(self.capacity[name]) for name in node_types), default=0.0)

        return sorted(shapes, key=ease)

    def best_first(self, instances: Iterable[Instance]) -> list[Instance]:
        """The instances that offer room, in the order to fill them: nearest to running, then busy, then fullest."""
        usable = (instance for instance in instances if instance.offers_room)
        return sorted(usable, key=lambda it: (STAYING[it.state], not it.busy, -self.fullness(it)))
