"""The queueing model against sums done by hand, and against a simulation of single requests."""

import heapq

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from setpoint.backtest.candidates import Candidate, custom, peer
from setpoint.backtest.comparison import compare
from setpoint.backtest.jobs import Run, Tune
from setpoint.backtest.loop import best_fixed, run
from setpoint.backtest.models.service import Replicas
from setpoint.backtest.models.shared_queue import lower_bound
from setpoint.backtest.scenario import build_scenario
from setpoint.backtest.traces.generated import generate
from setpoint.backtest.traces.trace import Trace
from setpoint_schemas import Refused

START = 1_767_571_200


def scenario_of(arrivals, **options):
    return build_scenario(Trace("test", START, np.array(arrivals, dtype=float), []), options)


def ignore(share):
    pass


def held_at(count, arrivals, **options):
    return best_fixed(scenario_of(arrivals, min_replicas=count, max_replicas=count, **options))[1].score


def scripted(scenario, policy):
    delays = {"upscale_delay": 0, "downscale_delay": 0, "timeout": 10}
    candidate = Candidate("script", "", {"policy": {"type": "custom", "name": "script", **delays}})
    return run(scenario, candidate, {"script": policy}, ignore)


def test_enough_replicas_make_nobody_wait():
    score = held_at(5, [10] * 3600, capacity_rps=2, price=3)
    assert (score.replica_hours, score.cost, score.on_time, score.changes) == (5, 15, 1, 0)
    assert set(score.wait_s.values()) == {0}


def test_twice_the_capacity_makes_each_request_wait_as_long_as_the_overload_has_lasted():
    score = held_at(1, [20] * 100 + [0] * 200, capacity_rps=10, service_time=1, max_wait=25)
    assert score.on_time == pytest.approx(0.25)
    assert score.wait_s == pytest.approx({"p50": 50, "p95": 95, "p99": 99, "p99.9": 99.9})


def test_requests_still_queued_at_the_end_keep_waiting():
    assert held_at(1, [20] * 100, capacity_rps=10, service_time=1).wait_s["p99"] == pytest.approx(99)


def test_the_warm_up_is_not_scored():
    arrivals = [20] * 100 + [0] * 200 + [5] * 3600
    score = held_at(1, arrivals, capacity_rps=10, service_time=1, warm_up=300)
    assert (score.replica_hours, score.on_time, score.wait_s["p99.9"]) == (1, 1, 0)


@pytest.mark.parametrize(("service_time", "max_wait"), [(10, 2), (4, 1.5), (1, 2)])
def test_the_fluid_agrees_with_a_simulation_of_single_requests(service_time, max_wait):
    random, replicas, capacity = np.random.default_rng(1), 5, 4
    arrivals = random.poisson(17 + 3.5 * np.sin(np.arange(4000) / 100))
    times = np.sort(np.repeat(np.arange(len(arrivals)), arrivals) + random.random(arrivals.sum()))
    free_at, waits = [0.0] * (replicas * capacity * service_time), []
    for time in times.tolist():
        waits.append(max(0, free_at[0] - time))
        heapq.heapreplace(free_at, time + waits[-1] + service_time)

    score = held_at(replicas, arrivals, capacity_rps=capacity, service_time=service_time, max_wait=max_wait)
    assert 0.5 < score.on_time < 0.97
    assert score.on_time == pytest.approx(np.mean(np.array(waits) <= max_wait), abs=0.015)
    assert score.wait_s["p99"] == pytest.approx(np.percentile(waits, 99), abs=0.5)


def test_going_down_gives_up_the_latest_starts_first():
    replicas = Replicas(2, startup_s=60)
    replicas.scale(5, now=0)
    replicas.scale(9, now=30)
    replicas.scale(4, now=40)
    replicas.advance(60)
    assert (replicas.total, replicas.ready, replicas.next_ready(limit=1000)) == (4, 4, 1000)


def test_a_replica_is_paid_for_while_it_starts_and_serves_only_after():
    scenario = scenario_of(
        [0] * 600 + [10] * 3000, capacity_rps=1, service_time=1, startup=100, min_replicas=0, max_wait=0
    )
    score = scripted(scenario, lambda ctx: (91 if ctx.now >= START + 600 else 1, {})).score
    assert (score.replica_hours, score.changes) == (pytest.approx((600 + 91 * 3000) / 3600, abs=1e-3), 1)
    queued = 100 * (10 - 1)
    assert 1 - score.on_time == pytest.approx((100 + queued / (91 - 10)) * 10 / 30_000, abs=5e-4)


def test_a_replica_is_paid_for_until_its_requests_end():
    scenario = scenario_of([10] * 600 + [0] * 3000, capacity_rps=1, service_time=100)
    score = scripted(scenario, lambda ctx: (15 if ctx.now < START + 600 else 1, {})).score
    draining = 9 * 90 / 2  # Nine replicas' worth above the one that stays, gone in 90 s.
    assert score.replica_hours * 3600 == pytest.approx(15 * 600 + 3000 + draining, abs=10)


def test_a_policy_sees_what_a_gateway_would_report():
    seen = []
    scripted(scenario_of([6] * 100, capacity_rps=2, service_time=2.5), lambda ctx: (seen.append(ctx) or 5, {}))
    assert (seen[-1].rate, seen[-1].ongoing, seen[-1].queued, seen[-1].ready) == (6, 15, 0, 5)


def test_a_policy_that_fails_at_times_is_reported_and_one_that_always_fails_is_refused():
    outcome = scripted(scenario_of([6] * 100), lambda ctx: (10 // (ctx.now != START + 50), {}))
    assert outcome.failure.startswith("1 of 19 calls changed nothing, the first because it raised ZeroDivisionError")
    with pytest.raises(Refused, match=r"policy absent: every call fails.*not registered"):
        Run(custom("absent"))(scenario_of([6] * 100), ignore)


def test_it_scales_to_zero_and_wakes():
    scenario = scenario_of([5] * 300 + [0] * 3000 + [5] * 300, capacity_rps=1, startup=30, min_replicas=0)
    curves = Run(peer("kpa", "load", 0.7, scenario.model))(scenario, ignore).outcome.curves
    assert curves.replicas[len(curves.replicas) // 2] == 0
    assert curves.replicas[-1] >= 5
    assert max(curves.latency_s["wait"]) >= 30


@settings(max_examples=6)
@given(
    st.lists(st.integers(0, 60), min_size=2, max_size=8).filter(any),
    st.sampled_from([0.2, 3, 10]),
    st.sampled_from([0, 45]),
    st.integers(0, 2),
)
def test_the_baselines_hold_for_any_traffic(rates, service_time, startup, min_replicas):
    arrivals, options = np.repeat(rates, 90), {"capacity_rps": 4, "service_time": service_time}
    scenario = scenario_of(arrivals, startup=startup, min_replicas=min_replicas, **options)
    comparison, bound = compare(scenario, processes=1), lower_bound(scenario).score.replica_hours
    for result in (*comparison.policies, comparison.fixed):
        assert result.outcome.score.replica_hours >= bound or not result.outcome.score.meets_objective
    count, fixed = best_fixed(scenario)
    assert fixed.score.meets_objective
    assert count <= max(1, min_replicas) or not held_at(count - 1, arrivals, **options).meets_objective


def test_tuning_finds_a_target_near_the_edge_of_the_objective():
    scenario = build_scenario(generate(days=0.05), {"capacity_rps": 0.5})
    usual = Run(peer("hpa", "rate", 0.7, scenario.model))(scenario, ignore).outcome.score
    tuned = Tune("hpa", "rate")(scenario, ignore)
    assert tuned.outcome.score.meets_objective
    assert tuned.outcome.score.replica_hours < usual.replica_hours
    higher = 1.1 * tuned.candidate.policy["metrics"][0]["target"] / 0.5
    assert not Run(peer("hpa", "rate", higher, scenario.model))(scenario, ignore).outcome.score.meets_objective


def test_processes_change_no_result_and_progress_reaches_the_whole():
    scenario, shares = build_scenario(generate(days=0.02), {}), []
    spread = compare(scenario, processes=2, progress=shares.append)
    assert spread.document() == compare(scenario, processes=1).document()
    assert sum(shares) == pytest.approx(1)
