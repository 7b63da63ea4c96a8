"""What the status document says is true: its counts are the target's, and a condition is as old as its cause."""

import pytest

from support.replicas import following
from support.world import EPOCH, World

TWO_METRICS = {"type": "hpa", "metrics": [{"name": "load", "target": 10}, {"name": "kv_cahce", "target": 0.7}]}


def since(world, kind):
    return next(each["since"] - EPOCH for each in world.status()["conditions"] if each["type"] == kind)


def test_at_max_begins_when_more_is_wanted_and_lasts_while_it_is():
    world = World(obeys=True)
    world.deploy(max_replicas=8, policy=following())
    world.steady(240, 8)
    world.steady(60, 20)
    assert 240 <= since(world, "AtMax") <= 250
    world.deploy(max_replicas=10, policy=following())
    world.steady(60, 20)
    assert 240 <= since(world, "AtMax") <= 250
    world.steady(60, 10)
    world.steady(20, 20)
    assert 420 <= since(world, "AtMax") <= 430


def test_a_command_that_fails_again_keeps_its_age():
    world = World()
    world.deploy(max_replicas=8, policy=following())
    world.run(100, lambda: world.tell("command.result", command="c", error="forbidden"), step=30)
    assert since(world, "CommandFailed") == 0


def test_a_delay_counts_the_spares():
    world = World(obeys=True)
    world.deploy(max_replicas=20, overprovision=2, policy=following(downscale_delay_s=600))
    world.steady(30, 10)
    world.steady(30, 2)
    assert [each["what"] for each in world.status()["waiting"]] == ["the policy's delay, before going from 12 to 4"]


@pytest.mark.parametrize(("load", "effect"), [({"ongoing": 20}, "cannot fall"), ({}, "holds at 6")])
def test_a_gauge_that_nobody_reports_is_named(load, effect):
    world = World(obeys=True)
    world.deploy(max_replicas=9, initial_replicas=6, policy=TWO_METRICS)
    world.run(120, lambda: world.metric(gauges={"kv_cache": 0.2}, **load))
    assert f"kv_cahce (the gauges reported are kv_cache), so the target {effect}." in world.conditions()["MetricsStale"]
    world.run(20, lambda: world.metric(ongoing=20, gauges={"kv_cahce": 0.2}))
    assert world.conditions() == {}


def test_no_gauge_is_missed_while_no_replica_runs():
    world = World(obeys=True)
    world.deploy(min_replicas=0, max_replicas=9, initial_replicas=0, policy=TWO_METRICS)
    world.run(120, lambda: world.metric(ongoing=0))
    assert (world.target(), world.conditions()) == (0, {})
