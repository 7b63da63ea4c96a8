"""Alike requests behind one first-come queue, each of which holds a slot for the service time."""

from array import array
from math import ceil

import numpy as np

from setpoint.backtest.models.service import Replicas
from setpoint.backtest.outcome import Outcome, Score, chart_starts, counts_by_second, measure
from setpoint.backtest.scenario import Scenario
from setpoint.backtest.traces.trace import Floats
from setpoint_schemas.events import Metric

_ROUNDING = 1e-3  # Of a request.
_SAMPLED_REQUESTS = 200_000


class SharedQueue:
    """Two running totals, of the requests that have arrived and of those that have got a slot, second by second.

    Requests are a fluid, so the cost of a run does not grow with their number. The gap between the totals is the
    queue when read upwards, and a request's wait when read across.
    """

    def __init__(self, scenario: Scenario, replicas: int) -> None:
        self._scenario = scenario
        self._model = model = scenario.model
        self.replicas = Replicas(replicas, model.startup)
        arrived = np.concatenate(([0.0], np.cumsum(scenario.trace.arrivals)))
        self._hold_s = model.hold_s
        seconds = np.arange(len(arrived))
        self._arrived = array("d", arrived.tobytes())
        self._due = array("d", np.interp(seconds - model.max_wait, seconds, arrived).tobytes())
        self._admitted = array("d", [0.0] * (model.hold_s + 1))  # The series starts one service time before the trace.
        self._now = 0
        self._overdue = self._late = self._late_in_warm_up = 0.0

    def advance(self, until: int) -> None:
        replicas = self.replicas
        while self._now < until:
            self._serve(replicas.ready, replicas.next_ready(until))
            replicas.advance(self._now)

    def metrics(self, ts: float, app: str, deployment: str) -> tuple[Metric]:
        """What one gateway in front of the queue would report."""
        arrived, admitted, hold_s = self._arrived[self._now], self._admitted, self._hold_s
        metric = Metric(
            ts=ts,
            app=app,
            deployment=deployment,
            source="gateway",
            ongoing=(admitted[-1] - admitted[-1 - hold_s]) * self._model.service_time / hold_s,
            queued=arrived - admitted[-1],
            requests=arrived,
            late=self._late,
        )
        return (metric,)

    def outcome(self) -> Outcome:
        scenario, model, history = self._scenario, self._model, self.replicas.history
        arrived, admitted = np.array(self._arrived), np.array(self._admitted)[self._hold_s :]
        total, ready = counts_by_second(scenario, history)
        served = np.array(self._admitted)[1 : len(total) + 1]
        busy = (admitted[1:] - served) / (model.capacity_rps * model.hold_s)
        scored, drain_rps = arrived[-1] - arrived[model.warm_up], max(1, history[-1].total) * model.capacity_rps
        ranks = arrived[model.warm_up] + (np.arange(_SAMPLED_REQUESTS) + 0.5) / _SAMPLED_REQUESTS * scored
        last_waits = np.where(scenario.trace.arrivals > 0, _waits(arrived[1:], arrived, admitted, drain_rps), 0)
        return measure(
            scenario,
            history,
            paid=total + np.maximum(0, busy - ready),
            on_time=max(0.0, 1 - (self._late - self._late_in_warm_up) / float(scored)),
            waits=_waits(ranks, arrived, admitted, drain_rps),
            latency_s={"wait": np.round(np.maximum.reduceat(last_waits, chart_starts(scenario)), 2).tolist()},
        )

    def _serve(self, ready: int, until: int) -> None:
        """Advances to the second `until` with a constant number of ready replicas. This is the hot loop."""
        arrived, due, admitted, hold_s = self._arrived, self._due, self._admitted, self._hold_s
        slots, total, overdue = ready * self._model.capacity_rps * hold_s, admitted[-1], self._overdue
        for second in range(self._now + 1, until + 1):
            room, waiting = admitted[-hold_s] + slots, arrived[second]
            if room > total:
                total = waiting if waiting < room + _ROUNDING else room
            admitted.append(total)
            before, overdue = overdue, due[second] - total
            if overdue > _ROUNDING or before > _ROUNDING:
                # Of the requests whose time ran out in this second, the share that was still waiting.
                share = (max(before, 0) + max(overdue, 0)) / (abs(before) + abs(overdue))
                self._late += share * (due[second] - due[second - 1])
                if second <= self._model.warm_up + self._model.max_wait:
                    self._late_in_warm_up = self._late
        self._now, self._overdue = until, overdue


def lower_bound(scenario: Scenario) -> Outcome:
    """The cost of replicas that start at once, are always full, and serve only the requests that must be on time."""
    model, scored = scenario.model, scenario.trace.arrivals[scenario.model.warm_up :]
    ending_in_time = scored[: max(0, len(scored) - ceil(model.max_wait) - model.hold_s)].sum()
    work_s = float(ending_in_time - (1 - model.objective) * scored.sum()) / model.capacity_rps
    hours = max(work_s, model.min_replicas * len(scored)) / 3600
    return Outcome(Score(replica_hours=round(hours, 3), cost=round(hours * model.price, 2)))


def _waits(ranks: Floats, arrived: Floats, admitted: Floats, drain_rps: float) -> Floats:
    """The waits of the requests at these ranks in the order of arrival. The last count serves any left at the end."""
    left = ranks - admitted[-1]
    admitted_at = np.where(left > 0, len(admitted) - 1 + left / drain_rps, _time_of(ranks, admitted))
    return np.maximum(0, admitted_at - _time_of(ranks, arrived))


def _time_of(ranks: Floats, total: Floats) -> Floats:
    """When a running total first reaches each rank."""
    after = np.clip(np.searchsorted(total, ranks), 1, len(total) - 1)
    times: Floats = after - (total[after] - ranks) / np.maximum(total[after] - total[after - 1], 1e-9)
    return times
