"""The model that stands in for a service: replicas that take time to start, behind one first-come queue."""

from array import array
from collections import deque

import numpy as np

from setpoint.backtest.scenario import Scenario
from setpoint.backtest.traces.trace import Floats

ROUNDING = 1e-3  # Of a request.


class Queue:
    """Two running totals, of the requests that have arrived and of those that have got a slot, second by second.

    Requests are a fluid, so the cost of a run does not grow with their number. The gap between the totals is the
    queue when read upwards, and a request's wait when read across.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._model = model = scenario.model
        self.arrived: Floats = np.concatenate(([0.0], np.cumsum(scenario.trace.arrivals)))
        self._hold_s = model.hold_s
        seconds = np.arange(len(self.arrived))
        self._arrived = array("d", self.arrived.tobytes())
        self._due = array("d", np.interp(seconds - model.max_wait, seconds, self.arrived).tobytes())
        self._admitted = array("d", [0.0] * (model.hold_s + 1))  # The series starts one service time before the trace.
        self._overdue = 0.0
        self.now = 0
        self.late = 0.0
        self.late_in_warm_up = 0.0

    @property
    def admitted(self) -> Floats:
        return np.array(self._admitted)[self._hold_s :]

    @property
    def requests(self) -> float:
        return self._arrived[self.now]

    @property
    def queued(self) -> float:
        return self._arrived[self.now] - self._admitted[-1]

    @property
    def ongoing(self) -> float:
        return (self._admitted[-1] - self._admitted[-1 - self._hold_s]) * self._model.service_time / self._hold_s

    def serve(self, ready: int, until: int) -> None:
        """Advances to the second `until` with a constant number of ready replicas. This is the hot loop."""
        arrived, due, admitted, hold_s = self._arrived, self._due, self._admitted, self._hold_s
        slots, total, overdue = ready * self._model.capacity_rps * hold_s, admitted[-1], self._overdue
        for second in range(self.now + 1, until + 1):
            room, waiting = admitted[-hold_s] + slots, arrived[second]
            if room > total:
                total = waiting if waiting < room + ROUNDING else room
            admitted.append(total)
            before, overdue = overdue, due[second] - total
            if overdue > ROUNDING or before > ROUNDING:
                # Of the requests whose time ran out in this second, the share that was still waiting.
                share = (max(before, 0) + max(overdue, 0)) / (abs(before) + abs(overdue))
                self.late += share * (due[second] - due[second - 1])
                if second <= self._model.warm_up + self._model.max_wait:
                    self.late_in_warm_up = self.late
        self.now, self._overdue = until, overdue


class Replicas:
    """The platform's starting and ready replicas. A scale-down first cancels the starts furthest from ready."""

    def __init__(self, ready: int, startup_s: float) -> None:
        self.ready = self.total = ready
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

    def next_ready(self, limit: int) -> int:
        return min(self._starting[0][0], limit) if self._starting else limit

    def advance(self, now: int) -> None:
        while self._starting and self._starting[0][0] <= now:
            self.ready += self._starting.popleft()[1]
