"""Which owners are due, in order of time and name, at a cost that does not grow with the fleet."""

import heapq
from math import inf


class Timers:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # Entries that no longer match `_due` are skipped when they surface.

    def set(self, name: str, due: float) -> None:
        if due == inf:
            self._due.pop(name, None)
        elif self._due.get(name) != due:
            self._due[name] = due
            heapq.heappush(self._heap, (due, name))
            if len(self._heap) > 4 * len(self._due) + 64:
                self._heap = sorted((due, name) for name, due in self._due.items())

    def earliest(self) -> float:
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else inf

    def take_due(self, now: float) -> list[str]:
        names = []
        while self.earliest() <= now:
            names.append(name := heapq.heappop(self._heap)[1])
            del self._due[name]
        return names
