import pytest

from support.replicas import ReplicaWorld, following

ONE_BY_ONE = {"max_surge": 0, "max_unavailable": 1}


def rolling(replicas, rollout, broken=(), hanging=(), **spec):
    """Ready replicas of v1, to which v2 has just been applied."""
    world = ReplicaWorld(broken, hanging)
    world.manage(replicas, "v1", rollout=rollout, **spec)
    world.run(20)
    world.mark()
    world.manage(replicas, "v2", rollout=rollout, **spec)
    return world


def phase(world):
    return (world.status()["fleet"]["rollout"] or {}).get("phase")


@pytest.mark.parametrize(
    ("surge", "unavailable", "most_live", "least_ready"),
    [(1, 0, 11, 10), (0, 1, 10, 9), (3, 2, 13, 8), ("25%", "25%", 13, 8), (0, "5%", 10, 9), ("100%", 0, 20, 10)],
)
def test_a_rolling_update_uses_its_budgets_and_ends_dense(surge, unavailable, most_live, least_ready):
    world = rolling(10, {"max_surge": surge, "max_unavailable": unavailable})
    world.run(200)
    assert (world.most_live, world.least_ready) == (most_live, least_ready)
    assert (world.replicas("version"), world.replicas("ordinal")) == (["v2"] * 10, list(range(10)))
    assert (world.status()["fleet"]["last_good"], phase(world)) == ("v2", None)


def test_outdated_replicas_that_are_not_ready_go_first_then_the_highest():
    world = rolling(5, {"ordinals": "monotonic"})
    world.report(world.at(1), "unready")
    world.run(100)
    assert world.stops("ordinal") == [1, 4, 3, 2, 0]
    assert world.stops("ts")[0] == world.epoch + 20


def test_a_rolling_update_closes_the_gaps_that_a_scale_down_left():
    world = ReplicaWorld()
    world.manage(2)
    for ordinal in (3, 7):
        world.report(f"r{ordinal}", "ready", version="v1", ordinal=ordinal)
    world.run(5)
    world.manage(2, "v2")
    world.run(60)
    assert world.replicas("ordinal") == [0, 1]


def test_a_partition_is_lowered_step_by_step():
    world = rolling(4, {"partition": 3})
    for partition in (3, 1, 0):
        world.manage(4, "v2", rollout={"partition": partition})
        world.run(100)
        assert world.replicas("version") == ["v1"] * partition + ["v2"] * (4 - partition)
        assert (world.replicas("ordinal"), phase(world)) == ([0, 1, 2, 3], "partitioned" if partition else None)


@pytest.mark.parametrize("end", ["failed", "unready"])
def test_a_place_below_the_partition_is_refilled_with_the_good_version(end):
    world = rolling(4, {"partition": 2})
    world.run(100)
    world.report(world.at(0), end)
    world.run(400)
    assert (world.replicas("version"), world.replicas("ordinal")) == (["v1", "v1", "v2", "v2"], [0, 1, 2, 3])


@pytest.mark.parametrize("night", [0, 1])
def test_a_canary_does_not_take_over_because_the_deployment_shrank(night):
    world = rolling(None, {"partition": 3}, initial_replicas=4, min_replicas=0)
    for load in (4, night, 4):
        world.steady(60, load, step=2)
    assert (world.replicas("version"), phase(world)) == (["v1", "v1", "v1", "v2"], "partitioned")


@pytest.mark.parametrize("rollout", [{}, ONE_BY_ONE, {"max_surge": "50%"}, {"strategy": "blue_green"}], ids=str)
@pytest.mark.parametrize("through", ["shadow", "loss"])
def test_surge_is_not_demand_when_a_rollout_is_taken_over(rollout, through):
    world = rolling(None, rollout, hanging=["v2"], initial_replicas=4)
    world.run(20)
    if through == "loss":
        world.lose_state()
        world.report_all()
    else:
        world.manage(None, "v2", rollout=rollout, mode="shadow")
        world.manage(None, "v2", rollout=rollout)
    world.run(60)
    assert world.targets() == [4, 4]


def test_blue_green_waits_for_the_last_of_the_new_set():
    world = rolling(3, {"strategy": "blue_green"}, hanging=["v2"])
    world.run(5)
    for ordinal in (3, 4):
        world.report(world.at(ordinal), "ready")
    world.run(60)
    assert world.sent("replica.stop") == []
    world.report(world.at(5), "ready")
    world.run(1)
    assert world.stops("ordinal") == [2, 1, 0]


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
@pytest.mark.parametrize("after", [5, 11, 30])
def test_a_newer_version_supersedes_a_rollout(strategy, after):
    world = rolling(4, {"strategy": strategy})
    world.run(after)
    since = world.t
    world.manage(4, "v3", rollout={"strategy": strategy})
    world.run(200)
    assert set(world.starts("version", since)) == {"v3"}
    assert world.replicas("version") == ["v3"] * 4
    assert (world.most_live, world.least_ready) == (5 if strategy == "rolling" else 8, 4)


def test_going_back_keeps_the_replicas_that_were_never_replaced():
    world = rolling(4, ONE_BY_ONE)
    world.run(5)
    world.manage(4, "v1", rollout=ONE_BY_ONE)
    world.run(60)
    assert (world.stops("ordinal"), world.replicas("version")) == ([3, 3], ["v1"] * 4)


@pytest.mark.parametrize(
    "policy",
    [
        following(),
        {"type": "hpa", "metrics": [{"name": "load", "target": 1}]},
        {"type": "kpa", "target": 1},
        {"type": "skypilot", "target_qps_per_replica": 1},
    ],
    ids=lambda policy: policy["type"],
)
def test_surge_is_never_read_as_demand(policy):
    world = ReplicaWorld()
    for version in ("v1", "v2"):
        world.manage(version=version, initial_replicas=8, policy=policy, rollout={"max_surge": "50%"})
        since = world.t
        world.steady(120, 8, step=2)
    assert world.replicas("version") == ["v2"] * world.target()
    assert world.targets(since=since) == []


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
@pytest.mark.parametrize("load", [0, 2, 12])
def test_the_target_moves_during_a_rollout(strategy, load):
    world = rolling(None, {"strategy": strategy}, initial_replicas=6, min_replicas=0)
    world.steady(5, 6)
    since = world.t
    world.steady(200, load)
    assert world.replicas("version") == ["v2"] * load
    assert world.starts("version", since, version="v1") == []
    assert world.least_ready >= min(load, 6)


@pytest.mark.parametrize("rollout", [{}, ONE_BY_ONE, {"strategy": "blue_green"}, {"partition": 2}], ids=str)
@pytest.mark.parametrize("fault", ["broken", "hanging"])
def test_a_version_that_keeps_failing_is_rolled_back(rollout, fault):
    world = rolling(3, rollout | {"start_timeout": 30}, **{fault: ["v2"]})
    world.run(300)
    assert (world.replicas("version"), world.replicas("status")) == (["v1"] * 3, ["ready"] * 3)
    assert len(world.starts("ts", version="v2")) == 3
    assert world.least_ready == 3 - rollout.get("max_unavailable", 0)
    assert "v2 kept failing, so v1 is back" in world.conditions()["RolledBack"]


def test_a_rollback_lasts_until_a_retry():
    world = rolling(3, {}, broken=["v2"])
    world.run(100)
    world.broken.clear()
    world.manage(4, "v2")
    world.run(100)
    assert (world.replicas("version"), phase(world)) == (["v1"] * 4, "rolled_back")
    world.tell("rollout.retry")
    world.run(100)
    assert (world.replicas("version"), world.conditions()) == (["v2"] * 4, {})


def test_another_version_ends_a_rollback():
    world = rolling(3, {}, broken=["v2"])
    world.run(100)
    world.manage(3, "v3")
    world.run(100)
    assert (world.replicas("version"), world.conditions()) == (["v3"] * 3, {})


def test_a_rollback_returns_to_the_good_version_and_its_template_past_a_superseded_one():
    world = ReplicaWorld(broken=["v3"])
    for version, seconds in (("v1", 20), ("v2", 15), ("v3", 200)):
        world.manage(4, version, template={"image": version})
        world.run(seconds)
    assert world.replicas("template") == [{"image": "v1"}] * 4


def test_a_retry_is_refused_where_there_are_no_rollouts():
    world = ReplicaWorld()
    world.deploy(min_replicas=1, max_replicas=1)
    with pytest.raises(ValueError, match="control: replicas"):
        world.tell("rollout.retry")


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
def test_a_failing_version_does_not_freeze_the_good_one(strategy):
    world = rolling(None, {"strategy": strategy, "rollback_after": None}, broken=["v2"], initial_replicas=3)
    world.steady(400, 3)
    for load in (7, 2):
        world.steady(15, load)
        assert [each["version"] for each in world.live.values() if each["status"] == "ready"] == ["v1"] * load
    world.report(world.at(0), "failed")
    world.steady(15, 2)
    assert world.replicas("status").count("ready") == 2


@pytest.mark.parametrize("rollout", [{}, ONE_BY_ONE, {"max_surge": "50%"}, {"strategy": "blue_green"}], ids=str)
@pytest.mark.parametrize("grows_after", [10, 200])
def test_a_version_that_hangs_does_not_freeze_the_good_one_until_its_time_out(rollout, grows_after):
    world = rolling(None, rollout, hanging=["v2"], initial_replicas=4)
    world.steady(grows_after, 4, step=2)
    world.steady(max(120 - grows_after, 0) + 20, 10, step=2)
    assert world.replicas("status").count("ready") == 10 - rollout.get("max_unavailable", 0)
    assert "v1 meets the target" in world.conditions()["ReplicasFailing"]
    assert world.status()["fleet"]["rollout"]["failures"] == 0
    assert world.most_live == len(world.live)

    since = world.t
    world.steady(300, 10, step=10)
    assert world.sent("replica.start", since) == world.sent("replica.stop", since) == []

    world.hanging.clear()
    for name in [name for name, each in world.live.items() if each["version"] == "v2"]:
        world.report(name, "ready")
    world.steady(300, 10, step=2)
    assert (world.replicas("version"), world.conditions()) == (["v2"] * 10, {})


def test_a_version_that_exits_as_it_boots_backs_off_and_does_not_freeze_the_good_one():
    def exit_and_load():
        for name in [name for name, each in world.live.items() if each["version"] == "v2"]:
            world.report(name, "stopped")
        world.traffic(5)

    world = rolling(None, {}, initial_replicas=2)
    world.run(300, exit_and_load)
    assert (world.replicas("version"), world.replicas("status")) == (["v1"] * 5, ["ready"] * 5)
    assert len(set(world.starts("ts", version="v2"))) < 10
    assert list(world.conditions()) == ["ReplicasFailing"]


def test_a_version_is_given_twice_the_slowest_start_of_the_good_one():
    world = ReplicaWorld(hanging=["v1", "v2"])
    world.manage(1)
    world.run(300, step=10)
    world.report(world.at(0), "ready")
    world.manage(2, "v2")
    world.run(700, step=10)
    assert world.stops("ts", reason="last_good") == [world.epoch + 300 + 2 * 300]


def test_a_failing_version_does_not_keep_a_deployment_at_zero():
    world = ReplicaWorld(broken=["v2"])
    world.manage(min_replicas=0)
    world.steady(20, 1)
    world.steady(20, 0)
    world.manage(version="v2", min_replicas=0)
    assert world.live == {}
    world.steady(35, 2)
    assert [each["version"] for each in world.live.values() if each["status"] == "ready"] == ["v1"] * 2


def test_vanished_replicas_are_no_failures_of_their_version():
    world = rolling(2, {"rollback_after": 1})
    world.run(3)
    del world.live[world.at(2)]
    world.run(100, world.inventory, step=5)
    assert world.replicas("version") == ["v2"] * 2


def test_without_a_version_the_template_names_it_and_scaling_restarts_nothing():
    world = ReplicaWorld()
    for replicas, template in ((2, {"a": 1, "b": 2}), (3, {"b": 2, "a": 1})):
        world.manage(replicas, None, template=template)
        world.run(30)
    assert world.sent("replica.stop") == []
    world.manage(3, None, template={"a": 2})
    world.run(100)
    assert world.replicas("template") == [{"a": 2}] * 3


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("change", [{"template": {"a": 1}}, {"resources": {"gpu": 2}}, {"roles": {"decode": {}}}])
def test_a_version_in_use_cannot_change_its_content(version, change):
    world = rolling(2, {})
    with pytest.raises(ValueError, match=rf"deployments\.api\.{next(iter(change))}: .*change `version`"):
        world.manage(2, version, **change)


def test_a_workload_cannot_change_under_running_replicas():
    world = rolling(2, {})
    with pytest.raises(ValueError, match="strand"):
        world.manage(2, "v2", workload={"namespace": "other"})


def test_leaving_spot_is_a_rolling_update():
    world = ReplicaWorld()
    world.manage(6, spot={"fallback": False})
    world.run(20)
    world.mark()
    world.manage(6)
    world.run(200)
    assert (world.replicas("market"), world.replicas("ordinal")) == (["on_demand"] * 6, list(range(6)))
    assert (world.most_live, world.least_ready) == (7, 6)


@pytest.mark.parametrize("rollout", [{}, ONE_BY_ONE], ids=str)
def test_a_move_to_spot_does_not_double_the_replicas(rollout):
    world = ReplicaWorld()
    world.manage(6)
    world.run(20)
    world.mark()
    world.manage(6, spot={"base_on_demand": 2, "fallback": False}, rollout=rollout)
    world.run(200)
    assert sorted(world.replicas("market")) == ["on_demand"] * 2 + ["spot"] * 4
    assert world.least_ready == 6
    assert world.most_live <= 8  # One starts while the last one drains.


def test_a_rollout_without_surge_ends_though_the_markets_are_out_of_balance():
    world = ReplicaWorld()
    world.manage(3)
    world.run(20)
    world.manage(3, spot={"fallback": False})
    world.run(25)
    world.manage(3, "v2", spot={"fallback": False}, rollout=ONE_BY_ONE | {"partition": 1})
    world.run(100)
    assert world.replicas("version") == ["v1", "v2", "v2"]


def test_a_large_deployment_is_started_over_several_ticks_and_listed_in_part():
    world = ReplicaWorld()
    world.manage(2500)
    first = world.replay.send({"type": "tick", "ts": world.epoch})
    rest = world.replay.advance(world.epoch)
    assert len(first) == 1000
    assert [command.ordinal for command in (first + rest)[1:]] == list(range(2500))
    assert world.status()["fleet"]["unlisted"] == 2300
