"""One run of a model over the whole trace: in closed loop with an autoscaler, or at a fixed count."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from setpoint.backtest.autoscaler import Autoscaler, EngineAutoscaler
from setpoint.backtest.candidates import Candidate
from setpoint.backtest.models.fleet import Fleet
from setpoint.backtest.models.service import Service
from setpoint.backtest.models.shared_queue import SharedQueue
from setpoint.backtest.outcome import Outcome
from setpoint.backtest.scenario import Scenario
from setpoint.runtime.policy_runner import Policies

Progress = Callable[[float], None]  # Receives each further share of a run that is done.

_PROGRESS_STEPS = 200
_FIXED_STEP_S = 600
_NEGLIGIBLE_SHARE = 0.005


def run(scenario: Scenario, candidate: Candidate, policies: Policies, progress: Progress) -> Outcome:
    if candidate.rival is not None:
        fleet = Fleet(scenario, scenario.initial_replicas)
        return _run_closed_loop(scenario, fleet, candidate.rival.autoscaler(scenario, fleet), progress)
    service = _build_service(scenario, scenario.initial_replicas)
    spec, start = candidate.spec(scenario), scenario.trace.start
    engine = EngineAutoscaler(spec, policies, start, service.replicas, service.metrics)
    outcome = _run_closed_loop(scenario, service, engine, progress)
    return replace(outcome, failure=engine.failure)


def run_fixed(scenario: Scenario, count: int) -> Outcome:
    service, seconds = _build_service(scenario, count), scenario.trace.seconds
    for now in range(0, seconds, _FIXED_STEP_S):
        service.advance(min(now + _FIXED_STEP_S, seconds))
    return service.outcome()


def best_fixed(scenario: Scenario) -> tuple[int, Outcome]:
    """The smallest constant count that meets the objective, or else the largest allowed.

    Where no count could meet the objective, this is the smallest count that is about as good as any.
    """
    model, outcome_at = scenario.model, cache(partial(run_fixed, scenario))
    attainable = scenario.attainable_share()

    def suffices(count: int) -> bool:
        score = outcome_at(count).score
        if attainable < model.objective:
            return (score.on_time or 0) >= attainable - _NEGLIGIBLE_SHARE
        return bool(score.meets_objective)

    too_few, enough = model.min_replicas - 1, model.bounded(scenario.trace.arrivals.mean() / model.capacity_rps)
    while not suffices(enough):
        if enough == model.max_replicas:
            return enough, outcome_at(enough)
        too_few, enough = enough, model.bounded(2 * enough)
    count = too_few + 1 + bisect_left(range(too_few + 1, enough), True, key=suffices)
    return count, outcome_at(count)


def _build_service(scenario: Scenario, replicas: int) -> Service:
    return Fleet(scenario, replicas) if scenario.model.hardware else SharedQueue(scenario, replicas)


def _run_closed_loop(scenario: Scenario, service: Service, autoscaler: Autoscaler, progress: Progress) -> Outcome:
    step, seconds = scenario.model.step, scenario.trace.seconds
    for first in range(0, seconds, _PROGRESS_STEPS * step):
        last = min(first + _PROGRESS_STEPS * step, seconds)
        for now in range(first, last, step):
            if (target := autoscaler.decide(now)) is not None:
                service.replicas.scale(target, now)
            service.advance(min(now + step, last))
        progress((last - first) / seconds)
    return service.outcome()
