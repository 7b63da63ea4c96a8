"""What one run cost, and how long its requests waited."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from setpoint.backtest.queueing import Queue
from setpoint.backtest.scenario import Scenario
from setpoint.backtest.traces.trace import Floats

_PERCENTILES = (50, 95, 99, 99.9)
_SAMPLED_REQUESTS = 200_000
_CHART_POINTS = 2500
_CHART_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)


class ReplicaCounts(Struct, frozen=True, gc=False):
    """The replicas that exist and that are ready, from this second on."""

    second: int
    total: int
    ready: int


class Score(Struct, frozen=True, kw_only=True):
    """The figures of one result. The lower bound is not a run, so it has only the first two."""

    replica_hours: float
    cost: float
    on_time: float | None = None
    meets_objective: bool | None = None
    wait_s: dict[str, float] | None = None
    peak_replicas: int | None = None
    changes: int | None = None


class Curves(Struct, frozen=True):
    """For each interval of a chart: the mean count paid for, and the longest wait of a request that arrived in it."""

    replicas: list[float]
    wait_s: list[float]


class Outcome(Struct, frozen=True):
    score: Score
    curves: Curves | None = None
    failure: str | None = None


def share_on_time(scenario: Scenario, queue: Queue) -> float:
    requests = queue.arrived[-1] - queue.arrived[scenario.model.warm_up]
    return max(0.0, 1 - (queue.late - queue.late_in_warm_up) / float(requests))


def measure(scenario: Scenario, queue: Queue, history: list[ReplicaCounts], failure: str | None = None) -> Outcome:
    model, arrived, admitted = scenario.model, queue.arrived, queue.admitted
    paid = _paid(scenario, admitted, history)
    hours, on_time = float(paid[model.warm_up :].sum()) / 3600, share_on_time(scenario, queue)
    drain_rps = max(1, history[-1].total) * model.capacity_rps
    shares = (np.arange(_SAMPLED_REQUESTS) + 0.5) / _SAMPLED_REQUESTS
    waits = _waits(
        arrived[model.warm_up] + shares * (arrived[-1] - arrived[model.warm_up]), arrived, admitted, drain_rps
    )
    score = Score(
        replica_hours=round(hours, 3),
        cost=round(hours * model.price, 2),
        on_time=round(on_time, 6),
        meets_objective=on_time >= model.objective,
        wait_s={f"p{rank:g}": round(float(np.percentile(waits, rank)), 2) for rank in _PERCENTILES},
        peak_replicas=int(np.ceil(paid[model.warm_up :].max() - 1e-3)),
        changes=sum(now.total != before.total for before, now in pairwise(history) if now.second >= model.warm_up),
    )
    last_waits = np.where(scenario.trace.arrivals > 0, _waits(arrived[1:], arrived, admitted, drain_rps), 0)
    longest = np.maximum.reduceat(last_waits, chart_starts(len(paid)))
    return Outcome(score, Curves(chart_means(paid), np.round(longest, 2).tolist()), failure)


def chart_starts(seconds: int) -> range:
    return range(0, seconds, next(step for step in _CHART_STEPS_S if seconds <= step * _CHART_POINTS))


def chart_means(each_second: Floats) -> list[float]:
    starts = chart_starts(len(each_second))
    means = np.add.reduceat(each_second, starts) / np.diff(starts, append=len(each_second))
    return [float(f"{mean:.5g}") for mean in means]


def _paid(scenario: Scenario, admitted: Floats, history: list[ReplicaCounts]) -> Floats:
    """The replicas paid for in each second: starting, ready and draining."""
    model = scenario.model
    lengths = np.diff([level.second for level in history], append=scenario.trace.seconds)
    total, ready = np.repeat([(level.total, level.ready) for level in history], lengths, axis=0).T
    served = np.concatenate((np.zeros(model.hold_s - 1), admitted))[: len(total)]
    busy = (admitted[1:] - served) / (model.capacity_rps * model.hold_s)
    paid: Floats = total + np.maximum(0, busy - ready)
    return paid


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
