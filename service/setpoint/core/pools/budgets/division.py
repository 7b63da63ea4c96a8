"""What each deployment is entitled to: pins, then minimums, then the rest; each by priority, and then by weight.

Among equal priorities the next replica goes to the deployment with the smallest weighted share, where a share is
measured in the resource of which it takes the most (dominant resource fairness). A tie goes to the one whose share that
replica raises the least. One whose next replica does not fit drops out, and the others go on. The result does not
depend on who asked first.
"""

import heapq
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from math import ceil
from operator import mul

from setpoint.core.pools.packing.resources import Amounts, ResourceShape
from setpoint_schemas.messages import Want
from setpoint_schemas.values import MAX_COUNT

_STEPS_EACH = 3  # After this many single replicas for each deployment, a bisection skips ahead again.


def counted_shape(want: Want, capacity: Amounts) -> ResourceShape:
    """What one replica takes of the resources that the pool counts."""
    return _shape(tuple(want.resources.items()), tuple(capacity))


@lru_cache(maxsize=4096)
def _shape(resources: tuple[tuple[str, float], ...], counted: tuple[str, ...]) -> ResourceShape:
    return ResourceShape.of({name: amount for name, amount in resources if name in counted}, None)


def room_left(capacity: Amounts, replicas: Iterable[tuple[Want, int]]) -> Amounts:
    left = dict(capacity)
    for want, count in replicas:
        counted_shape(want, capacity).add_to(left, -count)
    return left


def divide(capacity: Amounts, wants: Mapping[str, Want]) -> dict[str, int]:
    """The replicas that each deployment gets. Together they fit in `capacity`."""
    free = dict(capacity)
    entries = [_Entry(name, want, capacity) for name, want in wants.items()]
    entries.sort(key=lambda entry: (-entry.want.priority, entry.name))
    for tier in (_pin, _minimum, _all):
        for entry in entries:
            entry.most = tier(entry.want)
        short = [entry for entry in entries if entry.count < entry.most]
        for _, equals in groupby(short, key=lambda entry: entry.want.priority):
            _share_out(free, list(equals))
        if tier is _pin:  # A pin is run in full, even where it does not fit.
            left = room_left(capacity, ((entry.want, entry.most) for entry in entries if entry.most))
            free = {name: max(amount, 0) for name, amount in left.items()}
    return {entry.name: entry.count for entry in entries}


def _pin(want: Want) -> int:
    return _all(want) if want.pinned else 0


def _minimum(want: Want) -> int:
    return min(want.minimum, _all(want))


def _all(want: Want) -> int:
    return want.replicas or 0


class _Entry:
    """One deployment while a pool is divided. Each of its replicas adds `step` to its weighted share."""

    __slots__ = ("count", "most", "name", "need", "shape", "step", "want", "whole")

    def __init__(self, name: str, want: Want, capacity: Amounts) -> None:
        self.name, self.want, self.shape = name, want, counted_shape(want, capacity)
        parts = ((need, max(capacity[of], 1) * want.weight) for of, need in self.shape.needs)
        self.need, self.whole = max(parts, key=lambda part: part[0] / part[1], default=(1, want.weight))
        self.step = self.need / self.whole
        self.count = self.most = 0

    @property
    def share(self) -> float:
        """Its weighted share. It is rounded only once, so that equal shares compare as equal."""
        return self.count * self.need / self.whole

    def count_at(self, level: float) -> int:
        """Its count once every share has reached `level`."""
        return max(self.count, min(self.most, ceil(level / self.step)))

    def take(self, count: int, free: Amounts) -> None:
        self.shape.add_to(free, self.count - count)
        self.count = count


def _share_out(free: Amounts, entries: list[_Entry]) -> None:
    while entries := [each for each in entries if each.count < each.most and each.shape.times_in(free, 1)]:
        _skip_ahead(free, entries)
        _give_singly(free, [each for each in entries if each.count < each.most])


def _give_singly(free: Amounts, entries: list[_Entry]) -> None:
    """Gives one replica at a time to the smallest share, for a while."""
    heap = [(each.share, each.step, index) for index, each in enumerate(entries)]
    heapq.heapify(heap)
    for _ in range(_STEPS_EACH * len(entries)):
        if not heap:
            return
        index = heap[0][2]
        entry = entries[index]
        if entry.count < entry.most and entry.shape.times_in(free, 1):
            entry.take(entry.count + 1, free)
            heapq.heapreplace(heap, (entry.share, entry.step, index))
        else:
            heapq.heappop(heap)


def _skip_ahead(free: Amounts, entries: list[_Entry]) -> None:
    """Raises all shares to nearly the highest level that fits, so that the cost does not grow with the replicas."""
    fitting, too_many = [each.count for each in entries], [each.most for each in entries]
    needs = [dict(each.shape.needs) for each in entries]
    columns = {name: [each.get(name, 0) for each in needs] for name in free}
    room = {name: free[name] + sum(map(mul, column, fitting)) for name, column in columns.items()}

    def fits(counts: list[int]) -> bool:
        return all(sum(map(mul, column, counts)) <= room[name] for name, column in columns.items())

    if fits(too_many):
        fitting = too_many
    low, high = min(each.step for each in entries) / 2, max(each.most * each.step for each in entries)
    while sum(too_many) - sum(fitting) > len(entries) and high - low > low / MAX_COUNT:
        level = (low * high) ** 0.5  # Weights may differ by many orders of magnitude.
        if fits(counts := [each.count_at(level) for each in entries]):
            low, fitting = level, counts
        else:
            high, too_many = level, counts
    for each, count in zip(entries, fitting, strict=True):
        each.take(count, free)
