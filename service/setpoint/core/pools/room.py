"""Free room on the instances that a pool has, or has on their way."""

from collections import Counter
from collections.abc import Iterable, Mapping

from setpoint.core.pools.instances import Instance
from setpoint.core.pools.lifecycle import STAYING
from setpoint.core.pools.shapes import Amounts, Shape, amounts
from setpoint.core.pools.state import PoolState

Seats = list[tuple[Instance, int]]


class Catalogue:
    """What each node type can hold."""

    def __init__(self, pool: PoolState) -> None:
        self._types = pool.spec.node_types
        self.capacity = {name: amounts(node_type.resources) for name, node_type in self._types.items()}
        self._hosts: dict[Shape, frozenset[str]] = {}

    def hosts(self, shape: Shape) -> frozenset[str]:
        if shape not in self._hosts:
            sold = (name for name, node_type in self._types.items() if shape.market in (None, node_type.market))
            self._hosts[shape] = frozenset(name for name in sold if shape.times_in(self.capacity[name], 1))
        return self._hosts[shape]

    def guests(self, node_type: str, shapes: Iterable[Shape]) -> frozenset[Shape]:
        return frozenset(shape for shape in shapes if node_type in self.hosts(shape))

    def fullness(self, instance: Instance) -> float:
        """Of its most used resource. Above 1 after its type was made smaller."""
        capacity = self.capacity.get(instance.node_type, {})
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
            if instance.node_type in hosts and not (shape.managed and self._pool.closed(instance)):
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

    def _free_on(self, instance: Instance) -> Amounts:
        if instance.id not in self._free:
            capacity = self._catalogue.capacity[instance.node_type]
            self._free[instance.id] = {name: total - instance.used.get(name, 0) for name, total in capacity.items()}
        return self._free[instance.id]
