"""Free room on the instances that a pool has, or has on their way."""

from collections import Counter
from collections.abc import Mapping

from setpoint.core.pools.catalogue import Catalogue
from setpoint.core.pools.instances import Instance
from setpoint.core.pools.shapes import Amounts, Shape
from setpoint.core.pools.state import PoolState

Seats = list[tuple[Instance, int]]


class Room:
    """A scratch copy of the free room. Each shape passes each instance once, however often it is asked for."""

    def __init__(self, pool: PoolState, catalogue: Catalogue, instances: list[Instance]) -> None:
        self._pool, self._catalogue, self._instances = pool, catalogue, instances
        self._free: dict[str, Amounts] = {}
        self._passed: dict[Shape, int] = {}

    def take(self, shape: Shape, count: int) -> Seats:
        """As many of `count` as fit, each on the first instance that has room."""
        seats, hosts, index = Seats(), self._catalogue.hosts(shape), self._passed.get(shape, 0)
        while count and hosts and index < len(self._instances):
            instance = self._instances[index]
            if instance.node_type in hosts and self._admits(instance, shape):
                free = self._free_on(instance)
                if fit := shape.times_in(free, count):
                    shape.add_to(free, -fit)
                    seats.append((instance, fit))
                    count -= fit
            index += count > 0
        self._passed[shape] = index
        return seats

    def take_all(self, wanted: Mapping[Shape, int]) -> tuple[dict[Shape, Seats], Counter[Shape]]:
        """The seats that were found, and what found none. A shape that needs nothing is left out of both."""
        seats, rest = {}, Counter[Shape]()
        for shape in self._catalogue.hardest_first(shape for shape in wanted if shape.needs):
            seats[shape] = self.take(shape, wanted[shape])
            rest[shape] = wanted[shape] - sum(count for _, count in seats[shape])
        return seats, +rest

    def _admits(self, instance: Instance, shape: Shape) -> bool:
        if instance.launched_as is not None and shape.market not in (None, instance.launched_as.market):
            return False
        return not (shape.managed and self._pool.closed(instance))

    def _free_on(self, instance: Instance) -> Amounts:
        if instance.id not in self._free:
            capacity = self._catalogue.capacity_of(instance)
            self._free[instance.id] = {name: total - instance.used.get(name, 0) for name, total in capacity.items()}
        return self._free[instance.id]
