"""What each deployment is entitled to: pins, then minimums, then the rest; each by priority, and then by weight.

Among equal priorities the next replica goes to the deployment with the smallest weighted share, where a share is
measured in the resource of which it takes the most (dominant resource fairness). One whose next replica does not fit
drops out, and the others go on. The result does not depend on who asked first.
"""

import heapq
from collections.abc import Mapping
from itertools import groupby
from math import ceil

from setpoint.core.pools.packing.resources import Amounts, ResourceShape, amounts
from setpoint_schemas.messages import Want
from setpoint_schemas.values import MAX_COUNT

_STEPS_EACH = 8  # After this many single replicas for each deployment, a bisection skips ahead.


def counted_shape(want: Want, capacity: Amounts) -> ResourceShape:
    """What one replica takes of the resources that the pool counts."""
    return ResourceShape(tuple(need for need in amounts(want.resources).items() if need[0] in capacity))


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
    return {entry.name: entry.count for entry in entries}


def _pin(want: Want) -> int:
    return _all(want) if want.pinned else 0


def _minimum(want: Want) -> int:
    return min(want.minimum, _all(want))


def _all(want: Want) -> int:
    return want.replicas or 0


class _Entry:
    """One deployment while a pool is divided. Each of its replicas adds `step` to its weighted share."""

    __slots__ = ("count", "most", "name", "shape", "step", "want")

    def __init__(self, name: str, want: Want, capacity: Amounts) -> None:
        self.name, self.want, self.shape = name, want, counted_shape(want, capacity)
        self.step = max((need / max(capacity[of], 1) for of, need in self.shape.needs), default=1.0) / want.weight
        self.count = self.most = 0

    def count_at(self, level: float) -> int:
        """Its count once every share has reached `level`."""
        return max(self.count, min(self.most, ceil(level / self.step)))

    def take(self, count: int, free: Amounts) -> None:
        self.shape.add_to(free, self.count - count)
        self.count = count


def _share_out(free: Amounts, entries: list[_Entry]) -> None:
    while entries := [each for each in entries if each.count < each.most and each.shape.times_in(free, 1)]:
        if _fits(free, entries, [each.most for each in entries]):
            for each in entries:
                each.take(each.most, free)
        elif not _give_singly(free, entries):
            _skip_ahead(free, entries)


def _give_singly(free: Amounts, entries: list[_Entry]) -> bool:
    """Gives one replica at a time to the smallest share, for a while. Returns whether nobody can take more."""
    heap = [(each.count * each.step, index) for index, each in enumerate(entries)]
    heapq.heapify(heap)
    for _ in range(_STEPS_EACH * len(entries)):
        index = heap[0][1]
        entry = entries[index]
        if entry.count < entry.most and entry.shape.times_in(free, 1):
            entry.take(entry.count + 1, free)
            heapq.heapreplace(heap, (entry.count * entry.step, index))
        else:
            heapq.heappop(heap)
            if not heap:
                return True
    return False


def _skip_ahead(free: Amounts, entries: list[_Entry]) -> None:
    """Raises all shares to the highest level that fits, so that the cost does not grow with the number of replicas."""
    entries = [each for each in entries if each.shape.times_in(free, 1)]
    low = min((each.step for each in entries), default=1.0) / 2
    high = max((each.most * each.step for each in entries), default=1.0)
    counts = [each.count for each in entries]
    while high - low > low / MAX_COUNT:
        level = (low * high) ** 0.5  # Weights may differ by many orders of magnitude.
        if _fits(free, entries, tried := [each.count_at(level) for each in entries]):
            low, counts = level, tried
        else:
            high = level
    for each, count in zip(entries, counts, strict=True):
        each.take(count, free)


def _fits(free: Amounts, entries: list[_Entry], counts: list[int]) -> bool:
    left = dict(free)
    for entry, count in zip(entries, counts, strict=True):
        entry.shape.add_to(left, entry.count - count)
    return all(amount >= 0 for amount in left.values())
