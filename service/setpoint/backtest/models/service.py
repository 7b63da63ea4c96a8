"""What the two models share: their interface, and a platform that takes time to start replicas."""

from collections import deque
from collections.abc import Iterable
from typing import Protocol

from setpoint.backtest.outcome import Outcome, ReplicaCounts
from setpoint_schemas.events import Metric


class Service(Protocol):
    replicas: "Replicas"

    def advance(self, until: int) -> None:
        """Serves the traffic up to this second of the trace."""

    def metrics(self, ts: float, app: str, deployment: str) -> Iterable[Metric]:
        """What the service's sources report now."""

    def outcome(self) -> Outcome:
        """Scores the run, once the whole trace is served."""


class Replicas:
    """The platform's starting and ready replicas. A scale-down first cancels the starts furthest from ready."""

    def __init__(self, ready: int, startup_s: float) -> None:
        self.ready = self.total = ready
        self.history = [ReplicaCounts(0, ready, ready)]
        self._startup_s = round(startup_s)
        self._starting: deque[tuple[int, int]] = deque()  # When, and how many.

    def scale(self, total: int, now: int) -> None:
        if total > self.total:
            self._starting.append((now + self._startup_s, total - self.total))
        surplus, self.total = self.total - total, total
        while surplus > 0 and self._starting:
            ready_at, count = self._starting.pop()
            if count > surplus:
                self._starting.append((ready_at, count - surplus))
            surplus -= count
        self.ready = min(self.ready, total)
        self.history.append(ReplicaCounts(now, total, self.ready))

    def next_ready(self, limit: int) -> int:
        return min(self._starting[0][0], limit) if self._starting else limit

    def advance(self, now: int) -> None:
        while self._starting and self._starting[0][0] <= now:
            self.ready += self._starting.popleft()[1]
            self.history.append(ReplicaCounts(now, self.total, self.ready))
