"""The two baselines of a comparison: the best fixed count, and a lower bound on the cost of any policy."""

from bisect import bisect_left
from math import ceil

from setpoint.backtest.outcome import Outcome, ReplicaCounts, Score, measure, share_on_time
from setpoint.backtest.queueing import Queue
from setpoint.backtest.scenario import Scenario


def best_fixed(scenario: Scenario) -> tuple[int, Outcome]:
    """The smallest constant count that meets the objective, or else the largest allowed."""
    model = scenario.model
    never_queues = model.bounded(scenario.trace.arrivals.max() / model.capacity_rps)
    counts = range(model.min_replicas, never_queues)
    count = counts.start + bisect_left(
        counts, True, key=lambda count: share_on_time(scenario, _served_by(count, scenario)) >= model.objective
    )
    return count, measure(scenario, _served_by(count, scenario), [ReplicaCounts(0, count, count)])


def lower_bound(scenario: Scenario) -> Outcome:
    """The cost of replicas that start at once, are always full, and serve only the requests that must be on time."""
    model, scored = scenario.model, scenario.trace.arrivals[scenario.model.warm_up :]
    ending_in_time = scored[: max(0, len(scored) - ceil(model.max_wait) - model.hold_s)].sum()
    work_s = float(ending_in_time - (1 - model.objective) * scored.sum()) / model.capacity_rps
    hours = max(work_s, model.min_replicas * len(scored)) / 3600
    return Outcome(Score(replica_hours=round(hours, 3), cost=round(hours * model.price, 2)))


def _served_by(count: int, scenario: Scenario) -> Queue:
    queue = Queue(scenario)
    queue.serve(count, scenario.trace.seconds)
    return queue
