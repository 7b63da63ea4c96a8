"""Which owners are due, in order of time and name, at a cost that does not grow with their number."""

import heapq
from math import inf


class Timers:
    """One due time for each owner. Routine work falls on a grid, so the heap holds the few times that they share."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._names: dict[float, set[str]] = {}
        self._times: list[float] = []  # A heap. Below its top it may hold times at which no owner is due any more.

    def earliest(self) -> float:
        return self._times[0] if self._times else inf

    def set(self, name: str, due: float) -> None:
        if (before := self._due.pop(name, None)) is not None:
            self._names[before].remove(name)
            if not self._names[before]:
                self._remove_time(before)
        if due == inf:
            return
        self._due[name] = due
        if names := self._names.get(due):
            names.add(name)
            return
        self._names[due] = {name}
        heapq.heappush(self._times, due)
        if len(self._times) > 4 * len(self._names) + 64:
            self._times = sorted(self._names)

    def pop_due(self, now: float) -> list[str]:
        """Removes the timers that are due, and returns their owners' names, the longest due first."""
        names = []
        while (due := self.earliest()) <= now:
            names += sorted(self._names[due])
            self._remove_time(due)
        for name in names:
            del self._due[name]
        return names

    def _remove_time(self, time: float) -> None:
        del self._names[time]
        while self._times and self._times[0] not in self._names:
            heapq.heappop(self._times)
