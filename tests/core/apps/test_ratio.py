import pytest
from hypothesis import given
from hypothesis import strategies as st

from setpoint.core.apps.ratio import Side, balance
from setpoint_schemas.policies import RatioSpec
from support.policies import policies
from support.world import World


def pair(prefill=None, decode=None, world=None, **ratio):
    world = world or World(obeys=True)
    usual = {"policy": policies(down_s=0)["ray"], "max_replicas": 100}
    policy = {"type": "ratio", "numerator": "prefill", "denominator": "decode", **ratio}
    world.apply(policy, prefill=usual | (prefill or {}), decode=usual | (decode or {}))
    return world


def load(world, **needs):
    world.run(10, lambda: [world.traffic(10 * need, deployment=name) for name, need in needs.items()])
    return world.target("prefill"), world.target("decode")


SCENARIOS = {
    "the short side grows": ({"min_ratio": 0.5}, (1, 8), (4, 8)),
    "whichever it is": ({"min_ratio": 0.5}, (6, 2), (6, 12)),
    "within a band nothing moves": ({"min_ratio": 0.25, "max_ratio": 1}, (3, 5), (3, 5)),
    "at a maximum the long side is cut": ({"min_ratio": 0.5, "prefill": {"max_replicas": 3}}, (1, 20), (3, 6)),
    "a cap is shared in proportion": ({"min_ratio": 0.5, "max_total": 9}, (10, 20), (3, 6)),
    "minimums come first": ({"min_ratio": 0.5, "max_total": 9, "prefill": {"min_replicas": 5}}, (10, 20), (5, 4)),
    "one with no policy follows": ({"min_ratio": 0.5, "prefill": {"policy": None}}, (30, 8), (4, 8)),
}


@pytest.mark.parametrize(("settings", "needs", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_scenarios(settings, needs, expected):
    assert load(pair(**settings), prefill=needs[0], decode=needs[1]) == expected


def test_both_shrink_again_and_each_change_says_why():
    world = pair(min_ratio=0.5, max_total=9)
    load(world, prefill=10, decode=20)
    assert world.sent(deployment="decode")[-1]["detail"].endswith(
        "the cap of 9 on both makes it 3 prefill to 6 decode."
    )
    assert "max_total" in world.conditions("decode")["AtMax"]
    assert load(world, prefill=1, decode=2) == (1, 2)


def test_a_pin_is_obeyed_and_the_other_side_follows():
    world = pair(min_ratio=0.5)
    world.tell("pin", "prefill", replicas=2)
    assert load(world, prefill=9, decode=9) == (2, 4)


def test_taking_over_shrinks_no_follower_before_a_metric_comes():
    world = pair(prefill={"policy": None}, min_ratio=0.5, max_ratio=2)
    for name, running in (("prefill", 6), ("decode", 4)):
        world.tell("scale.observed", name, replicas=running, ready=running)
    world.run(60)
    assert (world.targets("prefill"), world.targets("decode")) == ([6], [4])
    assert load(world, decode=4) == (2, 4)


def test_a_follower_starts_and_keeps_its_bounds_with_nobody_to_follow():
    follower = {"policy": None, "initial_replicas": 5}
    world = pair(prefill=follower, min_ratio=0.5)
    world.run(5)
    pair(prefill=follower | {"max_replicas": 3}, world=world, min_ratio=0.5).run(5)
    assert (world.changes("prefill"), world.changes("decode")) == ([(0, 5), (5, 3)], [])


sides = st.lists(st.integers(0, 60), min_size=3, max_size=3).map(sorted).map(lambda s: Side(s[1], s[0], s[2]))


@given(sides, sides, st.sampled_from([0.1, 0.5, 1, 3]), st.none() | st.integers(0, 60))
def test_bounds_and_the_cap_always_hold(top, bottom, ratio, spare):
    cap = None if spare is None else top.low + bottom.low + spare
    counts = balance(RatioSpec(numerator="a", denominator="b", min_ratio=ratio, max_total=cap), top, bottom)
    assert top.low <= counts[0] <= top.high
    assert bottom.low <= counts[1] <= bottom.high
    assert cap is None or sum(counts) <= cap
