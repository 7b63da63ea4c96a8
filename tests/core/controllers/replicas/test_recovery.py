"""A worker restarts, or all that Redis held is lost."""

import pytest

from support.replicas import ReplicaWorld


def reporting(world, seconds):
    world.run(seconds, lambda: world.t % 10 == 0 and world.report_all())


@pytest.fixture
def world():
    """Four replicas, at their third version."""
    world = ReplicaWorld(broken=["bad"])
    for version in (1, 2, 3):
        world.manage(4, version, template={"image": version})
        reporting(world, 100)
    return world


def orders(world, since):
    return world.sent("replica.start", since) + world.sent("replica.stop", since)


@pytest.mark.parametrize(
    "lose", [lambda world: world.replay.restart(), ReplicaWorld.lose_state], ids=["restart", "loss"]
)
def test_version_3_causes_no_churn(world, lose):
    since = world.t
    lose(world)
    reporting(world, 900)
    assert orders(world, since) == []
    assert (world.status()["fleet"]["versions"], world.status()["fleet"]["last_good"]) == ({"3": 4}, "3")


def test_nothing_starts_until_every_listed_replica_has_been_described(world):
    since = world.t
    world.lose_state()
    del world.live[world.at(3)]
    world.inventory()
    for name in list(world.live):
        world.run(30)
        assert (orders(world, since), world.status()["fact"]["replicas"]) == ([], None)
        world.report(name, "ready")
    world.run(10)
    assert world.starts("ordinal", since) == [3]


def test_with_no_report_it_waits_five_minutes(world):
    since = world.t
    world.lose_state()
    world.live.clear()
    world.run(301)
    assert world.starts("ts", since) == [world.epoch + since + 300] * 4


def test_a_rollout_carries_on_and_can_still_be_rolled_back(world):
    world.manage(4, "bad", rollout={"max_surge": 0, "max_unavailable": 1})
    reporting(world, 10)
    world.lose_state()
    reporting(world, 200)
    assert world.replicas("template") == [{"image": 3}] * 4
    assert "RolledBack" in world.conditions()


def test_a_rollback_is_not_forgotten(world):
    world.manage(4, "bad")
    reporting(world, 100)
    since = world.t
    world.lose_state()
    reporting(world, 600)
    assert orders(world, since) == []
    assert "RolledBack" in world.conditions()


def test_a_version_applied_before_any_report_can_be_rolled_back(world):
    world.lose_state()
    for version in (4, "bad"):
        world.manage(4, version)
        world.run(5)
    reporting(world, 200)
    assert world.replicas("version") == ["3"] * 4
    assert "RolledBack" in world.conditions()


@pytest.mark.parametrize("seconds", range(5, 80, 6))
def test_a_dense_rollout_ends_dense_whenever_the_state_is_lost(world, seconds):
    world.mark()
    world.manage(4, 4)
    reporting(world, seconds)
    world.lose_state()
    reporting(world, 400)
    assert (world.replicas("version"), world.replicas("ordinal")) == (["4"] * 4, [0, 1, 2, 3])
    assert (world.most_live, world.least_ready) == (5, 4)


def test_a_workload_cannot_change_while_its_replicas_are_unknown(world):
    world.lose_state()
    with pytest.raises(ValueError, match="what runs there is unknown"):
        world.manage(4, 4, workload={"namespace": "other"})


def test_a_delete_still_stops_what_setpoint_started(world):
    world.lose_state()
    world.send("delete", app="shop")
    world.run(20)
    reporting(world, 60)
    assert world.live == {}
