"""A target that does not turn ready, and replicas that the platform has no room for."""

import pytest

from support.replicas import ReplicaWorld, following
from support.world import World

NO_GPU = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."


def hold(world, seconds, load, ready, **observed):
    def report():
        world.metric(ongoing=load)
        world.tell("scale.observed", replicas=load, ready=ready, **observed)

    world.run(seconds, report, step=5)


def counted(**spec):
    world = World()
    world.deploy(max_replicas=200, policy=following(), **spec)
    hold(world, 10, load=1, ready=1)
    return world


def test_with_no_start_seen_a_target_is_overdue_after_the_start_timeout():
    world = counted(rollout={"start_timeout": "5m"})
    hold(world, 290, load=5, ready=1)
    assert world.conditions() == {}
    hold(world, 30, load=5, ready=1)
    [condition] = world.status()["conditions"]
    assert condition["message"].startswith("Only 1 of 5 replicas are ready after 5m")
    assert condition["since"] == pytest.approx(world.epoch + 10, abs=5)
    hold(world, 5, load=5, ready=5)
    assert world.conditions() == {}


@pytest.mark.parametrize(("unschedulable", "overdue"), [(0, True), (1, False)])
def test_three_usual_starts_are_overdue_and_a_wait_for_room_is_no_usual_start(unschedulable, overdue):
    world = counted()
    hold(world, 60, load=2, ready=1, unschedulable=unschedulable)
    hold(world, 10, load=2, ready=2)
    hold(world, 150, load=5, ready=2)
    assert world.conditions() == {}
    hold(world, 50, load=5, ready=2)
    assert ("ReplicasNotReady" in world.conditions()) == overdue


def test_a_target_that_keeps_growing_is_not_overdue_while_replicas_keep_arriving():
    world = counted(rollout={"start_timeout": "5m"})
    for load in range(2, 100):
        hold(world, 10, load=load, ready=max(1, load - 6))
        assert world.conditions() == {}


def test_a_lower_target_that_is_ready_ends_the_wait():
    world = counted(rollout={"start_timeout": "1m"})
    hold(world, 90, load=5, ready=2)
    assert "ReplicasNotReady" in world.conditions()
    hold(world, 15, load=2, ready=2)
    assert world.conditions() == {}


def test_unschedulable_replicas_show_at_once_and_keep_their_age():
    world = counted()
    hold(world, 5, load=5, ready=1, unschedulable=4, message=NO_GPU)
    assert world.conditions() == {"WaitingForCapacity": f"The platform has no room for 4 replicas: {NO_GPU}"}
    hold(world, 60, load=5, ready=1, unschedulable=2, message=NO_GPU)
    assert world.status()["conditions"][0]["since"] == world.epoch + 10
    assert world.status()["fact"]["unschedulable"] == 2
    hold(world, 5, load=5, ready=1)
    assert world.conditions() == {}


def test_managed_replicas_that_never_turn_ready_are_overdue_though_they_are_replaced():
    world = ReplicaWorld(hanging={"v1"})
    world.manage(2, rollout={"start_timeout": "1m"})
    world.run(150, world.inventory)
    assert world.conditions()["ReplicasNotReady"].startswith("Only 0 of 2 replicas are ready after 2m")


def surge_without_room(flag=True):
    world = ReplicaWorld(hanging={"v2"})
    world.manage(2)
    world.run(30)
    world.manage(2, version="v2", rollout={"start_timeout": "2m"})
    world.run(5)
    surge = world.at(2)

    def report():
        world.tell("replica.status", replica=surge, status="starting", unschedulable=flag, message=NO_GPU)
        world.inventory()

    world.run(900, report, step=10)
    return world, surge


@pytest.mark.parametrize("flag", [True, 1])
def test_a_rollout_on_a_full_fleet_waits_and_goes_on_when_there_is_room(flag):
    world, surge = surge_without_room(flag)
    assert world.conditions() == {"WaitingForCapacity": f"The platform has no room for 1 replica: {NO_GPU}"}
    assert (world.stops("reason"), world.status()["fleet"]["failures"]) == ([], [])
    world.hanging.clear()
    world.report(surge, "starting")
    world.run(100, world.inventory)
    assert (world.conditions(), world.stops("reason")) == ({}, [])
    world.report(surge, "ready")
    world.run(120, world.inventory)
    assert world.replicas("version") == ["v2", "v2"]


def test_the_start_timeout_runs_from_when_a_replica_has_room():
    world, surge = surge_without_room()
    world.report(surge, "starting")
    world.run(125, world.inventory)
    assert world.stops("reason") == ["start_timeout"]


def test_a_version_that_fits_nowhere_does_not_hold_the_target_back():
    world, _ = surge_without_room()
    since = world.mark()
    world.manage(4, version="v2", rollout={"start_timeout": "2m"})
    world.run(30, world.inventory)
    assert world.starts("version", since) == ["v1", "v1"]
