"""Which owners are due, in order of time and name, at a cost that does not grow with the fleet."""

import heapq
from math import inf


class Timers:
    """Routine work falls on a grid, so many owners share few times, and only the times need a heap."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._names: dict[float, set[str]] = {}
        self._times: list[float] = []  # Those that are no longer in `_names` are skipped when they surface.

    def set(self, name: str, due: float) -> None:
        if (before := self._due.pop(name, None)) is not None:
            self._names[before].remove(name)
            if not self._names[before]:
                del self._names[before]
        if due == inf:
            return
        self._due[name] = due
        if due in self._names:
            self._names[due].add(name)
            return
        self._names[due] = {name}
        heapq.heappush(self._times, due)
        if len(self._times) > 4 * len(self._names) + 64:
            self._times = sorted(self._names)

    def earliest(self) -> float:
        times = self._times
        while times and times[0] not in self._names:
            heapq.heappop(times)
        return times[0] if times else inf

    def take_due(self, now: float) -> list[str]:
        names = []
        while (due := self.earliest()) <= now:
            names += sorted(self._names.pop(due))
        for name in names:
            del self._due[name]
        return names
