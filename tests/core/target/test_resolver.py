"""The rules around every policy: first targets, silence, bounds, pins, spares and shadow mode."""

import pytest

from setpoint import Refused
from support.policies import CUSTOM, policies
from support.world import World

RAY = policies(down_s=0)["ray"]


def deployed(obeys=False, **spec):
    world = World(obeys, policies=CUSTOM)
    world.deploy(**{"policy": RAY, "max_replicas": 50, **spec})
    return world


def test_with_nothing_to_start_from_it_waits():
    world = deployed()
    world.run(600, step=10)
    assert world.commands == []
    assert world.status()["waiting"][0]["what"] == "an actuator's report or a metric, to set the first target"
    assert world.status()["fact"] == {"replicas": None, "ready": None, "observed_at": None}


@pytest.mark.parametrize(("running", "expected"), [(17, 17), (80, 50), (0, 1)])
def test_it_takes_over_what_runs_within_the_bounds(running, expected):
    world = deployed()
    world.tell("scale.observed", replicas=running, ready=running)
    world.run(1)
    assert [(each["previous"], each["replicas"]) for each in world.sent()] == [(running, expected)]


def test_shadow_mode_decides_but_sends_nothing_and_leaving_it_shrinks_nothing():
    spec = {"policy": policies(down_s=60)["ray"], "max_replicas": 50, "initial_replicas": 2}
    world = deployed(**spec, mode="shadow")
    world.run(120, lambda: (world.tell("scale.observed", replicas=12, ready=12), world.traffic(40)))
    assert (world.commands, world.status()["goal"]["target"], world.status()["fact"]["replicas"]) == ([], 4, 12)
    world.deploy(**spec)
    world.obeys = True
    world.steady(90, 40)
    assert world.changes() == [(120, 12), (180, 4)]


def test_a_pin_outlasts_bounds_load_and_applies_and_then_lifts_itself():
    world = deployed(obeys=True)
    world.steady(5, 30)
    world.tell("pin", replicas=70, until=world.epoch + 100)
    world.steady(50, 30)
    world.deploy(policy=RAY, max_replicas=20)
    world.steady(1, 30)
    assert "held at 70" in world.conditions()["Pinned"]
    world.steady(60, 30)
    assert world.changes() == [(0, 3), (5, 70), (100, 3)]
    assert world.conditions() == {}


def test_unpinning_in_silence_returns_only_to_the_bounds():
    world = deployed(initial_replicas=3)
    for replicas in (70, None):
        world.run(1)
        world.tell("pin", replicas=replicas)
    world.run(1)
    assert world.targets() == [3, 70, 50]


def test_a_pin_for_a_mistyped_name_is_refused():
    with pytest.raises(Refused, match=r"none named apo; did you mean api\?"):
        deployed().tell("pin", "apo", replicas=1)


def test_spares_come_after_the_minimum_and_under_the_maximum():
    world = deployed(obeys=True, min_replicas=2, max_replicas=8, overprovision=2)
    for load in (0, 50, 70, 30):
        world.steady(5, load)
    assert world.targets() == [4, 7, 8, 5]


@pytest.mark.parametrize("name", policies())
def test_load_at_zero_wakes_it_at_once(name):
    world = deployed(obeys=True, policy=policies()[name], min_replicas=0, initial_replicas=0)
    world.steady(61, 0)
    world.t += 0.1
    world.metric(queued=1, ongoing=0, requests=1)
    world.run(0.01)
    (woken,) = world.sent(since=1)
    assert (woken["reason"], woken["ts"] - world.epoch) == ("wake", pytest.approx(61.1))


@pytest.mark.parametrize("name", policies())
def test_a_trickle_keeps_the_last_replica(name):
    world = deployed(obeys=True, policy=policies()[name], min_replicas=0, initial_replicas=1)
    world.steady(1800, 0.001, step=10)
    assert min(world.targets()) == 1


LOADS = {
    "gateways add up": ([("gateway", 10, 0), ("gateway", 20, 10)], 4),
    "so do replicas": ([("replica", 10, 10), ("replica", 20, 0)], 4),
    "the two kinds see the same requests": ([("gateway", 30, 0), ("replica", 20, 20)], 4),
    "but for a gateway's queue": ([("gateway", 30, 20), ("replica", 20, 0)], 5),
}


@pytest.mark.parametrize(("sources", "expected"), LOADS.values(), ids=LOADS)
def test_load(sources, expected):
    world = deployed()
    for number, (kind, ongoing, queued) in enumerate(sources):
        world.metric(f"source-{number}", kind=kind, ongoing=ongoing, queued=queued)
    world.run(1)
    assert world.targets() == [expected]


@pytest.mark.parametrize(("each", "expected"), [(10, 10), (5, 5), (30, 10), (60, 12)])
def test_silent_replicas_count_like_the_others_but_only_against_a_shrink(each, expected):
    world = deployed(initial_replicas=10)
    for replica in "ab":
        world.metric(replica, kind="replica", ongoing=each)
    world.run(1)
    assert world.target() == expected


def test_a_stale_source_stops_counting():
    world = deployed(obeys=True)
    world.traffic(50, "gone")
    world.steady(60, 20)
    assert world.changes() == [(0, 7), (30, 2)]


def test_an_older_report_and_a_repeated_id_are_ignored():
    world = deployed(obeys=True)
    world.metric(ongoing=30, id="first")
    world.run(5)
    world.metric(ongoing=90, id="first")
    world.replay.send(
        {"type": "metric", "ts": world.epoch - 1, "app": "shop", "deployment": "api", "source": "edge", "ongoing": 90}
    )
    world.run(5)
    assert world.targets() == [3]


def test_at_the_maximum_the_status_says_what_it_wants():
    world = deployed(obeys=True, max_replicas=5)
    world.steady(5, 120)
    assert world.conditions() == {"AtMax": "It wants 12 replicas, but max_replicas is 5."}
    assert world.status()["goal"]["limited_by"] == "max_replicas"


def test_a_deleted_count_deployment_is_left_as_it_stands():
    world = deployed(initial_replicas=4)
    world.run(1)
    world.send("delete", app="shop")
    world.steady(60, 200)
    assert world.targets() == [4]
    with pytest.raises(Refused, match="there is no app or pool named shop"):
        world.status()


def test_sources_are_capped_and_the_known_ones_still_count():
    world = deployed(max_replicas=5)
    for number in range(1010):
        world.metric(f"source-{number}", ongoing=0)
    world.metric("one more", ongoing=1000)
    world.t += 1
    world.metric("source-0", ongoing=30)
    world.run(1)
    assert world.target() == 3


@pytest.mark.parametrize("name", policies())
def test_a_request_counted_just_after_the_last_report_wakes_it(name):
    world = World(policies=CUSTOM)
    world.deploy(policy=policies()[name], min_replicas=0, max_replicas=9, initial_replicas=0)
    world.steady(31, 0)
    world.t = 30.25
    world.metric(requests=1)
    world.run(1)
    assert world.changes() == [(0, 0), (30.25, 1)]


@pytest.mark.parametrize("name", policies())
def test_waiting_load_wakes_it_as_soon_as_the_maximum_allows(name):
    world = World(policies=CUSTOM)
    world.deploy(policy=policies()[name], min_replicas=0, max_replicas=0)
    world.steady(17, 5)
    world.deploy(policy=policies()[name], min_replicas=0, max_replicas=9)
    world.run(1)
    assert world.changes(since=17) == [(17, 1)]


@pytest.mark.parametrize("ended", [False, True])
def test_a_metric_delivered_again_within_the_hour_counts_once(ended):
    world = World()
    world.deploy(policy=policies(down_s=0)["ray"], max_replicas=50)
    world.metric("gone", ongoing=300)
    if ended:
        world.tell("replica.status", replica="gone", status="stopped")
    world.steady(3500, 10, step=20)
    world.metric("gone", ongoing=300, ts=world.epoch, at=world.epoch + world.t)
    world.steady(5, 10)
    assert world.changes(since=60) == []
