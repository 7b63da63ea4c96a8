"""Replicas that are groups of members, on a pool."""

import pytest

from support.replicas import ReplicaWorld

ROLES = {"prefill": {"count": 2, "resources": {"gpu": 1}}, "decode": {"resources": {"gpu": 1}}}


@pytest.fixture
def world():
    """One group of three members is wanted, and no instance runs yet."""
    world = ReplicaWorld()
    node_types = {"a10": {"resources": {"gpu": 1}, "price": 1}}
    world.send("apply", spec={"pool": "gpu", "max_instances": 9, "request_timeout": "9h", "node_types": node_types})
    world.manage(1, pool="gpu", roles=ROLES)
    world.run(5)
    return world


def instances(world, status, *names):
    request = world.sent("instance.launch")[-1]["request_id"]
    for name in names:
        world.send("instance.status", pool="gpu", cloud_id=name, node_type="a10", status=status, request_id=request)
    world.run(20)


def hosts(start):
    return sorted(place["cloud_id"] for place in start["placement"])


def test_a_group_starts_once_every_member_has_a_running_instance(world):
    instances(world, "running", "i-1", "i-2")
    instances(world, "pending", "i-3")
    assert world.sent("replica.start") == []
    assert "WaitingForCapacity" in world.conditions()
    instances(world, "running", "i-3")
    [start] = world.sent("replica.start")
    members = [(place["role"], place["index"]) for place in start["placement"]]
    assert members == [("decode", 0), ("prefill", 0), ("prefill", 1)]
    assert (hosts(start), set(start["roles"])) == (["i-1", "i-2", "i-3"], set(ROLES))
    assert world.conditions() == {}


def test_a_failed_group_is_replaced_whole_on_the_room_that_it_left(world):
    instances(world, "running", "i-1", "i-2", "i-3")
    world.report(world.at(0), "failed")
    world.run(20)
    first, second = world.sent("replica.start")
    assert (hosts(second), second["ordinal"]) == (hosts(first), 0)


def test_the_loss_of_one_members_instance_stops_the_group(world):
    instances(world, "running", "i-1", "i-2", "i-3")
    instances(world, "terminated", "i-2")
    assert world.stops("reason") == ["instance_lost"]
    instances(world, "running", "i-4")
    assert hosts(world.sent("replica.start")[-1]) == ["i-1", "i-3", "i-4"]


def test_waiting_for_capacity_is_no_failure(world):
    instances(world, "running", "i-1", "i-2", "i-3")
    world.manage(1, "v2", pool="gpu", roles=ROLES, rollout={"start_timeout": 60, "rollback_after": 1})
    world.run(600, step=10)
    assert (list(world.conditions()), world.replicas("version")) == (["WaitingForCapacity"], ["v1"])
    instances(world, "running", "i-4", "i-5", "i-6")
    world.run(60)
    assert world.replicas("version") == ["v2"]


def test_an_interruption_is_no_failure(world):
    instances(world, "running", "i-1", "i-2", "i-3")
    world.hanging.add("v2")
    world.manage(1, "v2", pool="gpu", roles=ROLES, rollout={"rollback_after": 1})
    world.run(5)
    instances(world, "running", "i-4", "i-5", "i-6")
    instances(world, "interrupted", "i-5")
    assert world.stops("reason") == ["interrupted"]
    assert world.status()["fleet"]["rollout"]["failures"] == 0


def test_a_group_that_is_no_longer_wanted_gives_up_its_claim(world):
    world.tell("pin", replicas=0)
    world.run(5)
    instances(world, "running", "i-1", "i-2", "i-3")
    assert (world.sent("replica.start"), world.status()["fleet"]["states"]) == ([], {})


def test_a_version_that_fits_nowhere_does_not_freeze_the_good_one(world):
    instances(world, "running", "i-1", "i-2", "i-3")
    world.manage(2, "v2", pool="gpu", roles={"decode": {"resources": {"gpu": 8}}})
    world.run(130)
    instances(world, "running", "i-4", "i-5", "i-6")
    assert (world.replicas("version"), world.replicas("status")) == (["v1"] * 2, ["ready"] * 2)
    assert "RolledBack" not in world.conditions()
