import pytest

from support.world import World

QUICK = {"upscale_delay_s": 0, "downscale_delay_s": 0, "look_back_period_s": 0}

# Settings, the first count, (seconds, load) in turn, and (time, count) for each change.
SCENARIOS = {
    "its defaults": ({}, 1, [(100, 10), (700, 2)], [(30, 5), (707, 1)]),
    "a dip starts the delay again": ({"look_back_period_s": 0}, 1, [(20, 10), (1, 2), (60, 10)], [(51, 5)]),
    "sizing is exact": (QUICK | {"target_ongoing_requests": 0.3}, 1, [(5, 2.1)], [(0, 7)]),
    "a factor damps growth": (QUICK | {"upscaling_factor": 0.5}, 2, [(5, 20)], [(0, 6), (1, 8), (2, 9), (3, 10)]),
    "the last replica has its own wait": (
        QUICK | {"downscale_delay_s": 10, "downscale_to_zero_delay_s": 60},
        5,
        [(100, 0)],
        [(10, 1), (71, 0)],
    ),
    "the highest of the window": (
        QUICK | {"look_back_period_s": 30, "aggregation_function": "max"},
        1,
        [(1, 20), (60, 2)],
        [(0, 10), (30, 1)],
    ),
    "the lowest of the window": (
        QUICK | {"look_back_period_s": 30, "aggregation_function": "min"},
        1,
        [(1, 2), (60, 20)],
        [(30, 10)],
    ),
}


@pytest.mark.parametrize(("settings", "first", "loads", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_scenarios(settings, first, loads, expected):
    world = World(obeys=True)
    world.deploy(policy={"type": "ray", **settings}, min_replicas=0, max_replicas=50, initial_replicas=first)
    for seconds, load in loads:
        world.steady(seconds, load)
    assert world.changes() == [(0, first), *expected]


def test_the_detail_has_the_figures_and_the_limit():
    world = World(obeys=True)
    world.deploy(policy={"type": "ray"}, max_replicas=8, initial_replicas=1)
    world.steady(31, 25)
    assert world.sent()[-1]["detail"] == (
        "A load of 25 at 2 a replica needs 13, after a delay of 30s; the spec sets max_replicas to 8."
    )
