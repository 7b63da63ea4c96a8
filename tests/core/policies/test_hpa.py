"""The numbers of the first two tables are those of Kubernetes' own tests of its autoscaler."""

import pytest

from setpoint import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.policies import HpaMetric
from support.world import World

EAGER = {"scaleDown": {"stabilizationWindowSeconds": 0}}


def hpa(current, target=1, behavior=None, metrics=None, **policy):
    world = World(obeys=True)
    metrics = metrics or [{"name": "load", "target": target}]
    policy = {"type": "hpa", "metrics": metrics, "behavior": behavior, **policy}
    world.deploy(policy=policy, max_replicas=1000, initial_replicas=current)
    return world


def limits(direction, *policies, **rules):
    written = [{"type": kind, "value": value, "periodSeconds": period} for kind, value, period in policies]
    return {direction: {"stabilizationWindowSeconds": 0, "policies": written, **rules}}


PROPOSALS = {
    "up": (3, [30, 50, 70], 30, 5),
    "up, with one unready": (3, [50, 70], 30, 4),
    "no change, with two unready": (3, [40], 30, 3),
    "down": (5, [10, 30, 50, 25, 25], 50, 3),
    "up on a pod metric": (3, [20, 10, 30], 15, 4),
    "within tolerance": (3, [20, 21, 21], 20, 3),
    "one missing does not grow it": (2, [190], 100, 2),
    "up, with one missing": (3, [200], 50, 4),
    "an exact external value": (3, [8.6], 2.15, 4),
    # Kubernetes counts a silent pod as on target, and gives 3. Setpoint counts it as loaded like the others.
    "down, with two missing": (4, [40, 9.5], 100, 1),
}


@pytest.mark.parametrize(("current", "samples", "target", "expected"), PROPOSALS.values(), ids=PROPOSALS)
def test_proposals(current, samples, target, expected):
    world = hpa(current, behavior=EAGER, metrics=[{"name": "cpu", "target": target}])
    for number, sample in enumerate(samples):
        world.metric(f"pod-{number}", kind="replica", gauges={"cpu": sample})
    world.run(1)
    assert world.target() == expected


RATE_LIMITS = {
    "up by a share": (10, [50], limits("scaleUp", ("Percent", 200, 60)), [30]),
    "down by the larger of two": (100, [2], limits("scaleDown", ("Pods", 20, 60), ("Percent", 1, 60)), [80]),
    "down by the smaller": (
        100,
        [2],
        limits("scaleDown", ("Pods", 20, 60), ("Percent", 1, 60), selectPolicy="Min"),
        [99],
    ),
    "up, counting earlier steps": (85, [100, 500], limits("scaleUp", ("Pods", 150, 120)), [100, 235]),
    "down, counting earlier steps": (112, [100, 0], limits("scaleDown", ("Percent", 50, 120)), [100, 56]),
    "never down": (100, [2], limits("scaleDown", selectPolicy="Disabled"), []),
    "with no behavior, double or 4": (1, [50] * 5, None, [4, 8, 16, 32, 50]),
    "by default, double or 4 more": (1, [50] * 5, {}, [5, 10, 20, 40, 50]),
}


@pytest.mark.parametrize(("current", "loads", "behavior", "expected"), RATE_LIMITS.values(), ids=RATE_LIMITS)
def test_rate_limits(current, loads, behavior, expected):
    world = hpa(current, behavior=behavior)
    for load in loads:
        world.steady(15, load)
    assert world.targets() == [current, *expected]


def test_an_allowance_that_is_used_up_returns_after_its_period():
    world = hpa(85, behavior=limits("scaleUp", ("Pods", 150, 120)))
    world.steady(15, 100)
    policy = {"type": "hpa", "metrics": [{"name": "load", "target": 1}]}
    world.deploy(policy=policy | {"behavior": limits("scaleUp", ("Pods", 5, 120))}, max_replicas=1000)
    world.steady(120, 500)
    assert world.changes() == [(0, 85), (0, 100), (121.5, 105)]
    assert "the rate limit allows 105" in world.sent()[-1]["detail"]


def test_it_shrinks_to_the_highest_proposal_of_the_last_five_minutes():
    world = hpa(10)
    for seconds, load in ((60, 10), (60, 6), (600, 2)):
        world.steady(seconds, load)
    assert world.changes() == [(0, 10), (346.5, 6), (406.5, 2)]


def test_it_grows_to_the_lowest_proposal_of_its_window():
    world = hpa(10, behavior={"scaleUp": {"stabilizationWindowSeconds": 60}})
    for seconds, load in ((30, 14), (120, 18)):
        world.steady(seconds, load)
    assert world.changes() == [(0, 10), (61.5, 14), (76.5, 18)]


def test_each_direction_may_have_its_own_tolerance():
    world = hpa(100, behavior={"scaleUp": {"tolerance": 0.01}, "scaleDown": EAGER["scaleDown"]})
    for load in (92, 102):
        world.steady(15, load)
    assert world.changes() == [(0, 100), (16.5, 102)]


def test_the_largest_proposal_wins_and_a_missing_metric_forbids_a_shrink():
    world = hpa(4, behavior=EAGER, metrics=[{"name": "load", "target": 1}, {"name": "cache", "target": 0.5}])
    world.run(15, lambda: world.metric(ongoing=2, gauges={"cache": 3}))
    world.run(60, lambda: world.metric(ongoing=2))
    assert world.targets() == [4, 6]
    assert "cache is not reported" in world.status()["goal"]["advice"]
    world.run(15, lambda: world.metric(ongoing=9))
    assert world.target() == 9


VALUE_TARGETS = {
    "up in proportion": (4, 4, 3.0, 8),
    "down in proportion": (4, 4, 0.7, 2),
    "within tolerance": (4, 4, 1.6, 4),
    "only ready replicas are scaled": (4, 3, 3.0, 6),
    "starts are not called off while it is above its target": (6, 2, 3.0, 6),
    "nor while nothing is ready": (6, 0, 0.5, 6),
}


@pytest.mark.parametrize(("current", "ready", "value", "expected"), VALUE_TARGETS.values(), ids=VALUE_TARGETS)
def test_value_targets(current, ready, value, expected):
    world = hpa(current, behavior=EAGER, metrics=[{"name": "latency", "type": "Value", "target": "1500m"}])
    world.obeys = False
    world.tell("scale.observed", replicas=current, ready=ready)
    world.metric(gauges={"latency": value})
    world.run(1)
    assert world.target() == expected


@pytest.mark.parametrize(
    ("written", "number"), [("50m", 0.05), ("2k", 2000), ("1Gi", 2**30), ("1e3", 1000), ("1E", 1e18), (".5M", 5e5)]
)
def test_a_target_may_be_a_quantity(written, number):
    assert convert({"name": "load", "target": written}, HpaMetric).target == number


@pytest.mark.parametrize(("written", "cause"), [("5K", "a quantity such as 50m"), ("-1m", "a number from 1e-06")])
def test_a_bad_quantity_is_refused(written, cause):
    with pytest.raises(Refused, match=cause):
        hpa(1, target=written)
