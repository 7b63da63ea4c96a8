"""The free resources of the instances that a pool has or awaits."""

from collections import Counter
from collections.abc import Mapping

from setpoint.core.pools.packing.resources import Amounts, ResourceShape
from setpoint.core.pools.scheduling.catalogue import Catalogue
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance

Assignments = list[tuple[Instance, int]]


class FreeCapacity:
    """A scratch copy of the free resources, from which shapes are allocated without changing the pool.

    Each shape visits each instance once, however often that shape is allocated.
    """

    def __init__(self, pool: PoolState, catalogue: Catalogue, instances: list[Instance]) -> None:
        self._pool, self._catalogue, self._instances = pool, catalogue, instances
        self._free: dict[str, Amounts] = {}
        self._passed: dict[ResourceShape, int] = {}

    def allocate(self, shape: ResourceShape, count: int) -> Assignments:
        """Allocates as many of `count` as fit, each on the first instance that has room."""
        assignments, index = Assignments(), self._passed.get(shape, 0)
        node_types = self._catalogue.node_types_for(shape)
        while count and node_types and index < len(self._instances):
            instance = self._instances[index]
            if instance.node_type in node_types and self._pool.admits(instance, shape):
                free = self._free_on(instance)
                if fit := shape.times_in(free, count):
                    shape.add_to(free, -fit)
                    assignments.append((instance, fit))
                    count -= fit
            index += count > 0
        self._passed[shape] = index
        return assignments

    def allocate_all(
        self, wanted: Mapping[ResourceShape, int]
    ) -> tuple[dict[ResourceShape, Assignments], Counter[ResourceShape]]:
        """Returns the assignments, and the counts that found no room. A shape that needs nothing is in neither."""
        assignments, rest = {}, Counter[ResourceShape]()
        for shape in self._catalogue.hardest_first(shape for shape in wanted if shape.needs):
            assignments[shape] = self.allocate(shape, wanted[shape])
            rest[shape] = wanted[shape] - sum(count for _, count in assignments[shape])
        return assignments, +rest

    def _free_on(self, instance: Instance) -> Amounts:
        if instance.id not in self._free:
            capacity = self._catalogue.capacity_of(instance)
            self._free[instance.id] = {name: total - instance.used.get(name, 0) for name, total in capacity.items()}
        return self._free[instance.id]
