"""A producer's clock may be wrong, and may jump. The target must not follow it."""

import pytest

from support.policies import policies
from support.world import EPOCH, World

INSTANT = policies(down_s=0)["ray"]
BY_RATE = {"type": "kpa", "metric": "rps", "target": 10, "target_utilization_percentage": 100, "stable_window": 6}

OFFSETS = {
    "set back an hour": lambda t: -3600 * (t >= 100),
    "set back a minute": lambda t: -60 * (t >= 100),
    "one stamp from the future": lambda t: 3000 * (100 <= t < 101),
    "set forward": lambda t: 40 * (t >= 100),
    "corrected from an hour behind": lambda t: -3600 * (t < 100),
}


def deployed(policy=INSTANT, **spec):
    world = World()
    world.deploy(policy=policy, max_replicas=200, **spec)
    return world


def report(world, source, offset_s=0, **figures):
    world.metric(source, ts=EPOCH + world.t + offset_s, at=EPOCH + world.t, **figures)


@pytest.mark.parametrize("period_s", [1, 20])
@pytest.mark.parametrize("policy", [INSTANT, BY_RATE], ids=["load", "rate"])
@pytest.mark.parametrize("offset", OFFSETS.values(), ids=OFFSETS)
def test_the_target_holds_through_a_step_and_the_source_is_heard_again(offset, policy, period_s):
    world, requests = deployed(policy, initial_replicas=20), {"right": 0, "wrong": 0}

    def both(wrong):
        for source, level in ("right", 100), ("wrong", wrong):
            requests[source] += level * period_s
            report(world, source, offset(world.t) if source == "wrong" else 0, ongoing=level, requests=requests[source])

    world.run(200, lambda: both(100), period_s)
    assert world.targets() == [20]
    world.run(60, lambda: both(300), period_s)
    assert world.target() == 40


def test_reports_that_are_delivered_again_in_a_burst_are_dropped_and_counted():
    world = deployed()
    world.run(10, lambda: report(world, "edge", ongoing=500))
    world.run(5, lambda: report(world, "edge", ongoing=50))
    for age_s in range(15, 5, -1):
        report(world, "edge", -age_s, ongoing=500)
    world.run(5)
    assert world.targets() == [50, 5]
    assert world.replay.dropped() == {"outdated": 10}


def test_a_fast_clock_whose_reports_come_in_batches_still_gives_a_rate():
    world = deployed(BY_RATE)

    def batch():
        for age_s in 16, 8, 0:
            report(world, "edge", 90 - age_s, requests=100 * (world.t + 24 - age_s))

    world.run(120, batch, step=24)
    assert world.target() == 10


def test_an_actuator_whose_clock_was_set_back_is_heard_at_its_third_report():
    world, seen = deployed(), []
    world.tell("scale.observed", replicas=1, ready=1)
    for ready in 2, 3, 4:
        world.run(10)
        world.tell("scale.observed", replicas=4, ready=ready, ts=EPOCH + world.t - 3600, at=EPOCH + world.t)
        seen.append(world.status()["fact"]["ready"])
    assert seen == [1, 1, 4]


def test_a_forwarded_metric_is_as_old_as_its_first_append():
    world = deployed(initial_replicas=10)
    world.run(600)
    report(world, "edge", -500, ongoing=2000, first_at=EPOCH + 100)
    world.run(5)
    assert (world.targets(), world.replay.dropped()) == ([10], {"outdated": 1})
    report(world, "edge", -25, ongoing=200, first_at=EPOCH + world.t - 25)
    world.run(7)
    assert world.targets() == [10, 20]
    assert "MetricsStale" in world.conditions()
