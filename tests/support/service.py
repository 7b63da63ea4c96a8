"""A service in closed loop with the engine, request by request, for judging a policy by what its users would see."""

from collections import deque
from heapq import heappop, heappush
from math import inf
from random import Random
from statistics import fmean

from support.world import World

REPORT_S = 5
MAX_WAIT_S = 2


class Service(World):
    """Replicas of `slots` slots behind one queue. Arrivals and service times are random, and the same in every run.

    By default a replica truly serves 1 request a second, and the policy is told so.
    """

    def __init__(self, replicas, startup_s=60, policy=None, withheld=(), most_queued=None, **spec):
        super().__init__()
        self.startup_s, self.withheld, self.most_queued, self.most_ready = startup_s, withheld, most_queued, None
        self.slots = self.service_s = 10
        self.ready, self.requests, self.late = replicas, 0, 0
        self._starting, self.queue, self._ends = deque(), deque(), []
        self._random = Random(1)
        self.deploy(max_replicas=5000, policy={"capacity_rps": 1, **(policy or {})}, **spec)

    @property
    def replicas(self):
        return self.ready + len(self._starting)

    def serve(self, seconds, rps, silent=False, each=None):
        """`rps` is a rate, or a function from the seconds since the call to one. Returns how that time went."""
        start, requests, late, counts = self.t, self.requests, self.late, []
        while self.t < start + seconds:
            self._report(silent)
            counts.append(self.replicas)
            if each:
                each()
            self._work(rps(self.t - start) if callable(rps) else rps, self.t + REPORT_S)
        return Period(counts, 1 - (self.late - late) / max(1, self.requests - requests))

    def _report(self, silent):
        seen = len(self.commands)
        self.tell("scale.observed", replicas=self.replicas, ready=self.ready)
        if not silent:
            load = {"ongoing": len(self._ends), "queued": len(self.queue)}
            known = {**load, "requests": self.requests, "late": self.late}
            self.metric(**{name: value for name, value in known.items() if name not in self.withheld})
        self._keep(self.replay.advance(self.epoch + self.t))
        for command in self.commands[seen:]:
            self._starting += [self.t + self.startup_s] * (command["replicas"] - self.replicas)
            while self._starting and self.replicas > command["replicas"]:
                self._starting.pop()
            self.ready = min(self.ready, command["replicas"])

    def _work(self, rps, until):
        while self._starting and self._starting[0] <= self.t and self.ready < (self.most_ready or inf):
            self._starting.popleft()
            self.ready += 1
        self._admit(self.t)
        arrival = self.t
        while rps and (arrival := arrival + self._random.expovariate(rps)) < until:
            self._finish(arrival)
            self.requests += 1
            if len(self.queue) < (self.most_queued or inf):
                self.queue.append(arrival)
                self._admit(arrival)
            else:
                self.late += 1
        self._finish(until)
        self.t = until

    def _finish(self, until):
        while self._ends and self._ends[0] <= until:
            self._admit(heappop(self._ends))

    def _admit(self, now):
        while self.queue and len(self._ends) < self.ready * self.slots:
            self.late += now - self.queue.popleft() > MAX_WAIT_S
            heappush(self._ends, now + self.service_s * self._random.uniform(0.2, 1.8))


class Period:
    def __init__(self, counts, on_time):
        self.on_time, self.least, self.mean, self.most = on_time, min(counts), fmean(counts), max(counts)

    def __repr__(self):
        return f"{self.on_time:.2%} on time with {self.least} to {self.most} replicas, {self.mean:.1f} on average"
