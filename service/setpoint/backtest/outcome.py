"""What one run cost, and how long its requests took."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from setpoint.backtest.scenario import Scenario
from setpoint.backtest.traces.trace import Floats

_PERCENTILES = (50, 95, 99, 99.9)
_CHART_POINTS = 2500
_CHART_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)
_MIN_LLM_CHART_STEP_S = 30  # A percentile of fewer requests is noise.


class ReplicaCounts(Struct, frozen=True, gc=False):
    """The replicas that exist and that are ready, from this second on."""

    second: int
    total: int
    ready: int


class Score(Struct, frozen=True, kw_only=True):
    """The figures of one result. The lower bound is not a run, so it has only the first two.

    Only LLM servers have the last four, and their `on_time` is the lower of the two shares.
    """

    replica_hours: float
    cost: float
    on_time: float | None = None
    meets_objective: bool | None = None
    wait_s: dict[str, float] | None = None
    peak_replicas: int | None = None
    changes: int | None = None
    ttft_on_time: float | None = None
    tpot_on_time: float | None = None
    ttft_s: dict[str, float] | None = None
    tpot_s: dict[str, float] | None = None


class Curves(Struct, frozen=True):
    """For each interval of a chart: the mean replicas paid for and ready, and each latency of its arrivals."""

    replicas: list[float]
    ready: list[float]
    latency_s: dict[str, list[float | None]]


class Outcome(Struct, frozen=True):
    score: Score
    curves: Curves | None = None
    failure: str | None = None


def measure(
    scenario: Scenario,
    history: list[ReplicaCounts],
    *,
    paid: Floats,
    on_time: float,
    waits: Floats,
    latency_s: dict[str, list[float | None]],
) -> Outcome:
    """Scores a run. `paid` holds the replicas that are starting, ready or draining in each second."""
    model = scenario.model
    hours = float(paid[model.warm_up :].sum()) / 3600
    score = Score(
        replica_hours=round(hours, 3),
        cost=round(hours * model.price, 2),
        on_time=round(on_time, 6),
        meets_objective=on_time >= model.objective,
        wait_s=percentiles(waits, digits=2),
        peak_replicas=int(np.ceil(paid[model.warm_up :].max() - 1e-3)),
        changes=sum(now.total != before.total for before, now in pairwise(history) if now.second >= model.warm_up),
    )
    _, ready = counts_by_second(scenario, history)
    return Outcome(score, Curves(chart_means(scenario, paid), chart_means(scenario, ready), latency_s))


def counts_by_second(scenario: Scenario, history: list[ReplicaCounts]) -> tuple[Floats, Floats]:
    """The replicas that exist, and those that are ready, in each second."""
    lengths = np.diff([counts.second for counts in history], append=scenario.trace.seconds)
    total, ready = np.repeat(np.array([(each.total, each.ready) for each in history], float), lengths, axis=0).T
    return total, ready


def percentiles(seconds: Floats, digits: int) -> dict[str, float]:
    values = np.percentile(seconds, _PERCENTILES).tolist()
    return {f"p{rank:g}": round(value, digits) for rank, value in zip(_PERCENTILES, values, strict=True)}


def chart_starts(scenario: Scenario) -> range:
    """The second at which each interval of a chart starts."""
    seconds = scenario.trace.seconds
    step = next(step for step in _CHART_STEPS_S if seconds <= step * _CHART_POINTS)
    return range(0, seconds, max(step, _MIN_LLM_CHART_STEP_S) if scenario.model.hardware else step)


def chart_means(scenario: Scenario, each_second: Floats) -> list[float]:
    starts = chart_starts(scenario)
    means = np.add.reduceat(each_second, starts) / np.diff(starts, append=len(each_second))
    return [float(f"{mean:.5g}") for mean in means]
