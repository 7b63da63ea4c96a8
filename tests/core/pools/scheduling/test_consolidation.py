"""Managed replicas move to fewer or cheaper instances, replacements first."""

import pytest

from support.pools import GPU, LARGE, SMALL, SPOT, Hosted

SIZES = {"small": SMALL, "large": LARGE}
QUICK = {"consolidate_after": 120, "idle_timeout": 60}


def shrunk(**settings):
    """Two replicas on a large instance, where two small ones would do."""
    s = Hosted(SIZES, **QUICK | settings)
    s.deploy(8)
    s.wait(70)
    s.deploy(2)
    s.wait(10)
    return s


def until_it_begins(s):
    for _ in range(60):
        s.wait(5)
        if s.sent("instance.launch")[-1].reason == "consolidation":
            return
    pytest.fail("no consolidation began")


def test_replicas_move_to_cheaper_instances_without_a_dip_and_then_stay():
    s = shrunk()
    s.wait(1500, step=10)
    assert (s.fleet(), s.fewest_ready["api"]) == ({"small": 2}, 2)
    assert [start.reason for start in s.sent("replica.start")[8:]] == ["consolidation"] * 2
    assert [drain.reason for drain in s.sent("instance.drain")] == ["consolidation"]


def test_replicas_move_into_free_room_with_nothing_bought():
    s = Hosted({"large": LARGE}, **QUICK)
    for name in ("api", "passing", "other"):
        s.deploy(4, name)
        s.wait(70)
    s.deploy(0, "passing")
    s.wait(400)
    assert (s.fleet(), s.launched()) == ({"large": 1}, {"large": 2})
    assert (s.fewest_ready["api"], s.fewest_ready["other"]) == (4, 4)


@pytest.mark.parametrize("budget", [1, 3])
def test_no_more_are_emptied_at_once_than_max_disruption(budget):
    s = Hosted({"small": SMALL})
    s.deploy(6)
    s.wait(70)
    s.pool({"small": SMALL, "cheap": SMALL | {"price": 0.5}}, max_disruption=budget, **QUICK)
    leaving = []
    s.run(1200, lambda: leaving.append(sum(each["notice"] is not None for each in s.state()["instances"])), step=10)
    assert (s.fleet(), max(leaving)) == ({"cheap": 6}, budget)


@pytest.mark.parametrize(
    "settings",
    [{"consolidate_after": None}, {"max_disruption": 0}, {"max_hourly_cost": 7}, {"max_instances": 2}],
    ids=str,
)
def test_it_is_off_or_would_pass_a_limit(settings):
    s = shrunk(**settings)
    s.wait(600, step=10)
    assert s.launched() == {"large": 1}


@pytest.mark.parametrize(
    "node_types",
    [{"small": SMALL, "large": LARGE | {"min": 1}}, {"small": SMALL | {"price": 2.9}, "large": LARGE}],
    ids=["a minimum", "a saving under a tenth"],
)
def test_it_is_not_worth_it(node_types):
    s = shrunk()
    s.pool(node_types, **QUICK)
    s.wait(600, step=10)
    assert s.launched() == {"large": 1}


def test_demand_that_fits_nothing_does_not_hold_it_up():
    s = shrunk()
    s.deploy(1, "impossible", resources={"tpu": 1})
    s.wait(600, step=10)
    assert s.fleet() == {"small": 2}


def test_it_is_called_off_when_the_cheaper_instances_cannot_be_had():
    s = shrunk()
    s.cloud.profile.capacity = {"small": 1}
    s.wait(900, step=10)
    assert s.launched()["small"] >= 2
    assert (len(s.sent("replica.start")), s.fleet()["large"]) == (8, 1)


def test_it_is_called_off_when_demand_returns():
    s = shrunk()
    until_it_begins(s)
    s.deploy(8)
    s.wait(300)
    assert (s.fleet(), len(s.sent("replica.stop"))) == ({"large": 1}, 6)


def test_an_instance_that_turns_busy_while_it_is_emptied_is_not_drained():
    s = shrunk()
    (large,) = s.instances()
    s.cloud.profile.start_s = (100, 100)
    until_it_begins(s)
    s.wait(60)
    s.send("instance.status", pool="gpu", cloud_id=large.cloud_id, node_type="large", status="running", busy=True)
    s.wait(400)
    assert large in s.instances()


def test_replicas_that_were_adopted_are_not_moved_for_a_market_that_they_will_not_take():
    s = Hosted({"small": SMALL, "spot": SPOT}, **QUICK)
    s.deploy(2, resources=GPU)
    s.wait(70)
    s.replay.lose_state("shop")
    s.wait(900, step=10)
    assert s.launched() == {"small": 2}


def test_it_does_not_undo_the_spread_over_spot_types():
    s = Hosted({"a": SPOT, "b": SPOT | {"price": 0.36}}, spot_spread=0.2, **QUICK)
    s.deploy(4, spot={"fallback": False})
    s.wait(600, step=10)
    assert s.launched() == {"a": 2, "b": 2}
