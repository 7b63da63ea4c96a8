import pytest

from setpoint.core.policies.kpa import KpaPolicy
from setpoint_schemas.policies import KpaSpec
from support.world import World

# The numbers are those of Knative's own tests. A step is (time, ready, stable mean, panic mean, expected).
CASES = {
    "stable increase": ({}, [(0, 1, 50, 10, 5)]),
    "panic wins": ({}, [(0, 1, 50, 100, 10)]),
    "stable decrease": ({}, [(0, 8, 100, 100, 10), (2, 8, 50, 50, 5)]),
    "up-rate limit": ({}, [(0, 1, 1000, 1001, 10), (2, 10, 1000, 1001, 100)]),
    "a small up rate": ({"target": 1, "max_scale_up_rate": 1.1}, [(0, 2, 3, 3.1, 3)]),
    "a small down rate": ({"max_scale_down_rate": 1.1}, [(0, 100, 1, 1, 90)]),
    "panic holds": ({}, [(0, 1, 100, 100, 10), (0, 10, 100, 1000, 100), (30, 10, 1, 1, 100), (61, 10, 1, 1, 1)]),
    "a slow rise ends panic": ({"target": 1}, [(0, 10, 11, 25, 25), (30, 40, 30, 41, 41), (62, 55, 50, 56, 50)]),
    "activation scale": ({"activation_scale": 2}, [(0, 1, 0, 0, 0), (2, 1, 1, 0, 2)]),
    "scale-down delay": (
        {"scale_down_delay": 300, "panic_threshold_percentage": 10_000},
        [(540, 0, 40, 40, 4), (600, 0, 30, 30, 4), (660, 0, 0, 0, 4), (840, 0, 0, 0, 3), (900, 0, 0, 0, 0)],
    ),
}


@pytest.mark.parametrize(("settings", "steps"), CASES.values(), ids=CASES)
def test_one_decision(settings, steps):
    usual = {"target": 10, "target_utilization_percentage": 100, "max_scale_up_rate": 10, "max_scale_down_rate": 10}
    spec, policy = KpaSpec(**usual | settings), KpaPolicy()
    for now, ready, stable, panic, expected in steps:
        assert policy.size(spec, now, ready, ready, stable, panic).replicas == expected


def kpa(current, **policy):
    world = World(obeys=True)
    world.deploy(policy={"type": "kpa", **policy}, min_replicas=0, max_replicas=100, initial_replicas=current)
    return world


@pytest.mark.parametrize(("metric", "expected"), [("concurrency", 10), ("rps", 5)])
def test_by_default_it_aims_at_70_percent_of_knatives_target(metric, expected):
    world = kpa(1, metric=metric)
    world.steady(120, 700)
    assert world.target() == expected


def test_a_burst_is_met_within_the_panic_window_and_held_for_the_stable_one():
    world = kpa(1, target=10, target_utilization_percentage=100)
    for seconds, load in ((120, 10), (10, 200), (200, 10)):
        world.steady(seconds, load)
    peak_at = next(at for at, replicas in world.changes() if replicas == 20)
    assert peak_at <= 126
    assert world.changes(since=peak_at + 1)[0][0] > 180
    assert "over the panic window" in world.sent(replicas=20)[0]["detail"]
    assert world.target() == 1


def test_the_last_replica_waits_out_the_window_and_the_grace_period():
    world = kpa(1)
    world.steady(60, 5)
    world.steady(200, 0)
    assert world.changes() == [(0, 1), (148.5, 0)]


def test_scale_to_zero_can_be_turned_off():
    world = kpa(4, enable_scale_to_zero=False)
    world.steady(300, 0)
    assert world.targets() == [4, 2, 1]
