"""Users, and the gateway that queues their requests and reports its load."""

from collections import deque
from math import sqrt
from random import Random
from typing import NamedTuple

from setpoint.demo.specs import APP, CAPACITY_RPS, DEPLOYMENT, MAX_WAIT_S
from setpoint_schemas.events import Metric

SERVICE_S = 0.8
HISTORY_S = 1200


class Second(NamedTuple):
    arrivals: int
    ready: int


class Gateway:
    def __init__(self, seed: int) -> None:
        self.rps = 0.0
        self.requests = self.late = self.queued = 0
        self.history: deque[Second] = deque(maxlen=HISTORY_S)
        self._random = Random(seed)
        self._goal_rps = self._step_rps = 0.0

    def ramp(self, rps: float, over_s: float) -> None:
        self._goal_rps, self._step_rps = rps, abs(rps - self.rps) / over_s

    def serve_a_second(self, ready: int, now: float) -> Metric:
        self.rps += max(-self._step_rps, min(self._step_rps, self._goal_rps - self.rps))
        arrivals = max(0, round(self._random.gauss(self.rps, sqrt(self.rps))))
        capacity = ready * CAPACITY_RPS
        served = min(self.queued + arrivals, capacity)
        self.queued += arrivals - served
        self.requests += arrivals
        self.late += min(arrivals, max(0, self.queued - capacity * MAX_WAIT_S))
        self.history.append(Second(arrivals, ready))
        return Metric(
            ts=now,
            app=APP,
            deployment=DEPLOYMENT,
            source="gateway",
            ongoing=served * SERVICE_S,
            queued=self.queued,
            requests=self.requests,
            late=self.late,
        )
