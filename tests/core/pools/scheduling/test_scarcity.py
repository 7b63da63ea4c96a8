"""An elastic pool at its limits: who gets the room, and how room is made."""

import pytest

from support.pools import GPU, LARGE, SMALL, Hosted

QUAD = {"quad": {"resources": {"gpu": 4}, "price": 4.0}}


def targets(s):
    return {name: each["goal"]["target"] for name, each in s.replay.status("shop")["deployments"].items()}


def reasons(s, kind, name):
    return [each.reason for each in s.sent(kind) if each.deployment == name]


def want(s, name, replicas, **spec):
    """A deployment that wants so many, of which only one is its minimum."""
    fields = {"min_replicas": 1, "max_replicas": replicas, "overprovision": replicas - 1, "policy": {}}
    s.deployments[name] = {"control": "replicas", "pool": "gpu", "resources": GPU} | fields | spec
    s.apply({"app": "shop", "deployments": s.deployments})


@pytest.mark.parametrize("control", ["count", "replicas"])
def test_a_higher_priority_takes_room_at_the_limit_and_gives_it_back(control):
    s = Hosted(QUAD, max_instances=2)
    want(s, "batch", 8, control=control)
    s.wait(120)
    want(s, "gold", 9, control=control, priority=1)
    s.wait(120)
    assert targets(s) == {"batch": 1, "gold": 9}
    assert reasons(s, "scale", "batch")[-1] == "budget"
    assert control == "count" or (s.ready("batch"), s.ready("gold")) == (1, 7)
    assert "shop/gold" in s.state()["division"]["shares"][0]["reason"]
    want(s, "gold", 2, control=control, priority=1)
    s.wait(120)
    assert (s.ready("batch"), s.ready("gold")) == (6, 2)


@pytest.mark.parametrize(
    "gold",
    [{}, {"priority": 1, "resources": {"gpu": 8}}],
    ids=["with no priority", "for a replica that no instance holds"],
)
def test_nothing_is_taken(gold):
    s = Hosted(QUAD | {"large": LARGE | {"price": 99}}, max_instances=2)
    want(s, "batch", 8)
    s.wait(120)
    want(s, "gold", 2, **gold)
    s.wait(300)
    assert (s.fewest_ready["batch"], s.ready("gold")) == (8, 0)


def test_nothing_is_taken_for_a_replica_that_fits_only_in_the_sum_of_the_instances():
    s = Hosted(QUAD, max_instances=3)
    want(s, "batch", 12)
    s.wait(120)
    want(s, "gold", 4, priority=1, resources={"gpu": 3})
    s.wait(600)
    assert (s.ready("batch"), s.ready("gold")) == (3, 3)


@pytest.mark.parametrize("order", [("batch", "gold"), ("gold", "batch")])
def test_a_lowered_limit_takes_the_instance_of_the_lower_priority(order):
    s = Hosted(QUAD, max_instances=2)
    for name in order:
        want(s, name, 4, priority=int(name == "gold"))
        s.wait(120)
    s.pool(QUAD, max_instances=1)
    s.wait(200)
    assert (s.fewest_ready["gold"], s.fleet()) == (4, {"quad": 1})


def test_the_last_instance_is_bought_for_the_higher_priority():
    s = Hosted({"small": SMALL, "cpu": {"resources": {"cpu": 9}, "price": 0.1}}, max_instances=1)
    want(s, "batch", 9, resources={"cpu": 1})
    want(s, "gold", 1, priority=1)
    s.wait(120)
    assert (s.fleet(), s.ready("gold")) == ({"small": 1}, 1)


def scattered(**settings):
    """Two full instances of four GPUs, on each of which one GPU is then freed."""
    s = Hosted(QUAD, max_instances=2, **settings)
    for step in range(2):
        s.deploy(3 * step + 3)
        s.wait(120)
        s.deploy(step + 1, name="filler")
        s.wait(60)
    s.deploy(0, name="filler")
    s.wait(60)
    s.deploy(1, name="pair", resources={"gpu": 2})
    return s


def test_scattered_gpus_are_gathered_with_one_move_and_no_dip():
    s = scattered()
    s.wait(300)
    assert (s.fewest_ready["api"], s.ready("pair"), s.fleet()) == (6, 1, {"quad": 2})
    assert reasons(s, "replica.stop", "api") == ["consolidation"]


@pytest.mark.parametrize("settings", [{"max_disruption": 0}, {"consolidate_after": None}])
def test_no_room_is_made_where_moves_are_forbidden(settings):
    s = scattered(**settings)
    s.wait(300)
    assert (s.ready("pair"), reasons(s, "replica.stop", "api")) == (0, [])


def test_a_move_is_called_off_when_the_replica_no_longer_waits():
    s = scattered()
    s.wait(5)
    assert "making room for shop/pair" in str(s.state()["waiting"])
    s.replay.restart()
    s.deploy(0, name="pair")
    s.wait(300)
    assert (s.fewest_ready["api"], len(s.replicas()), s.state()["waiting"]) == (6, 6, [])


def test_a_small_replica_leaves_the_only_large_instance():
    s = Hosted({"small": SMALL, "large": LARGE | {"min": 1, "max": 1}})
    s.deploy(2)
    s.wait(120)
    s.deploy(1, name="big", resources={"gpu": 8})
    s.wait(400)
    assert (s.fewest_ready["api"], s.ready("big"), s.fleet()) == (2, 1, {"large": 1, "small": 2})
