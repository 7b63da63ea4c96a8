"""A pool's spec, or its demand, changes while instances run or are on their way."""

import pytest

from support.pools import DEAR, GPU, LARGE, SMALL, SPOT, Hosted, Scripted

SIZES = {"small": SMALL, "large": LARGE}


def serving(replicas, node_types, **settings):
    s = Hosted(node_types, **settings)
    s.deploy(replicas)
    s.wait(120)
    return s


@pytest.mark.parametrize("after_s", [5, 120], ids=["booting", "running"])
def test_an_instance_does_not_grow_with_its_type(after_s):
    s = Hosted({"node": SMALL})
    s.deploy(1)
    s.wait(after_s)
    s.pool({"node": LARGE})
    s.deploy(3)
    s.wait(120)
    fact = s.state()["fact"]
    assert (s.ready(), fact["capacity"], fact["hourly_cost"]) == (3, {"gpu": 9}, 7)


def test_a_spot_instance_stays_one_when_its_type_turns_to_on_demand():
    w = Scripted({"node": SPOT})
    w.demand((GPU, 1))
    w.fill()
    w.pool({"node": SMALL})
    w.demand((GPU, 1, "on_demand"))
    assert w.shapes() == [{"node": 1}, {"node": 1}]


def test_an_instance_shrinks_with_its_type_until_the_edit_is_undone():
    w = Scripted({"node": LARGE})
    w.demand((GPU, 1))
    w.fill()
    w.pool({"node": SMALL})
    assert w.state()["fact"]["capacity"] == GPU
    w.pool({"node": LARGE | {"price": 5}})
    w.demand((GPU, 8))
    assert (w.shapes(), w.state()["fact"]["hourly_cost"]) == ([{"node": 1}], 5)


def test_replicas_on_a_removed_type_serve_until_their_replacements_are_ready():
    s = serving(4, {"old": SMALL})
    s.pool({"new": SMALL})
    s.wait(200)
    assert (s.fleet(), s.fewest_ready) == ({"new": 4}, {"api": 4})


def test_at_a_cap_a_removed_type_goes_a_few_at_a_time():
    s = serving(6, {"old": SMALL}, max_instances=6)
    s.pool({"new": SMALL}, max_instances=6)
    s.wait(600)
    assert (s.fleet(), s.ready()) == ({"new": 6}, 6)
    assert s.fewest_ready["api"] >= 4


def test_a_removed_type_does_not_outlast_a_lowered_limit():
    s = serving(4, {"old": SMALL})
    s.pool({"new": SMALL}, max_instances=2)
    s.wait(25)
    assert s.fleet().total() <= 2


def test_what_is_queued_is_bought_again_when_a_cheaper_type_is_added():
    w = Scripted({"dear": DEAR}, max_concurrent_launches=1)
    w.demand((GPU, 2))
    w.pool({"dear": DEAR, "small": SMALL}, max_concurrent_launches=1)
    w.fill()
    assert w.shapes() == [{"dear": 1}, {"small": 1}]


def test_what_is_queued_is_bought_again_when_part_of_its_demand_goes():
    w = Scripted(SIZES, max_concurrent_launches=1)
    w.demand((GPU, 16))
    w.demand((GPU, 9))
    w.fill()
    assert w.shapes() == [{"large": 1}, {"small": 1}]


def test_what_a_shadow_pool_would_launch_falls_with_the_replicas():
    s = serving(8, SIZES, mode="shadow")
    s.deploy(2)
    s.wait(10)
    assert s.state()["would_launch"] == {"small": 2}


def test_demand_that_returns_keeps_the_cheapest_of_the_idle():
    w = Scripted(SIZES)
    w.demand((GPU, 9))
    large, _ = w.fill()
    w.demand()
    w.demand((GPU, 1))
    w.run(310, step=10)
    assert w.drained() == [large]


def test_a_pool_that_is_made_again_hears_what_its_instances_hold_before_it_uses_or_drains_them():
    s = serving(2, {"small": SMALL})
    s.pool({"small": SMALL}, mode="shadow")
    s.send("delete", pool="gpu")
    s.wait(5)
    s.pool({"small": SMALL}, idle_timeout=10)
    s.deploy(1, "other")
    s.wait(200)
    assert (s.fewest_ready["api"], s.ready("other"), s.fleet()) == (2, 1, {"small": 3})


def test_a_lowered_cost_takes_no_more_than_it_must():
    w = Scripted(SIZES)
    w.demand((GPU, 10))
    large, *_ = w.fill()
    w.pool(SIZES, max_hourly_cost=5)
    assert w.drained() == [large]


def test_a_lowered_limit_ends_only_the_strangers_that_it_is_about():
    w = Scripted({"small": SMALL, "dear": DEAR | {"max": 0}})
    for cloud_id, node_type in (("i-a", "unheard-of"), ("i-b", "dear"), ("i-c", "small")):
        w.report(cloud_id, "running", node_type)
    w.pool({"small": SMALL | {"max": 0}, "dear": DEAR | {"max": 0}})
    assert w.drained() == ["i-c"]


def test_a_lowered_limit_takes_an_idle_instance_before_a_stranger_of_an_unknown_type():
    w = Scripted({"small": SMALL})
    w.report("i-idle", "running", busy=False)
    w.report("i-a", "running", "unheard-of")
    w.pool({"small": SMALL}, max_instances=1)
    assert w.drained() == ["i-idle"]


def test_what_is_queued_gives_way_to_strangers_at_the_cap():
    w = Scripted({"small": SMALL}, max_instances=3, max_concurrent_launches=1)
    w.demand((GPU, 3))
    for cloud_id in ("i-a", "i-b"):
        w.report(cloud_id, "running", "unheard-of")
    w.fill()
    assert (w.states(), list(w.pool_conditions())) == ({"running": 3}, ["AtMax"])


def test_nothing_is_launched_past_a_limit_that_is_lowered_while_state_is_recovered():
    w = Scripted({"small": SMALL}, max_concurrent_launches=1)
    w.replay.lose_state("gpu")
    w.step("inventory", ids=[])
    w.demand((GPU, 3))
    w.pool({"small": SMALL}, max_instances=1, max_concurrent_launches=1)
    w.fill()
    assert w.shapes() == [{"small": 1}]
