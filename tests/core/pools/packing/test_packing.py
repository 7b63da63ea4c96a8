"""What is bought for a demand, within the pool's limits, and what is kept when demand falls."""

from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from setpoint.core.pools.packing.bin_packing import Offer, Quota, cheapest_mix, cost, packed
from setpoint.core.pools.packing.resources import ResourceShape, amounts
from support.pools import DEAR, GPU, LARGE, SMALL, SPOT, Scripted

GIB = 2**30


def node(price, **resources):
    return {"resources": resources, "price": price}


SIZES = {"small": SMALL, "large": LARGE}
MIXES = {
    "small ones below the break-even": (SIZES, [(GPU, 5)], {"small": 5}),
    "a large one above it, though not full": (SIZES, [(GPU, 7)], {"large": 1}),
    "large ones, and small for the rest": (SIZES, [(GPU, 27)], {"large": 3, "small": 3}),
    "the best value is not the best buy": ({"six": node(3, gpu=6), "seven": node(4, gpu=7)}, [(GPU, 14)], {"seven": 2}),
    "halves share a GPU": (SIZES, [({"gpu": 0.5}, 5)], {"small": 3}),
    "tenths add up exactly": (SIZES, [({"gpu": 0.1}, 10)], {"small": 1}),
    "so do sixths": (SIZES, [({"gpu": 1 / 6}, 6)], {"small": 1}),
    "unlike fractions pair up": (SIZES, [({"gpu": 0.7}, 2), ({"gpu": 0.3}, 2)], {"small": 2}),
    "a bundle is never split": (SIZES, [({"gpu": 2}, 1)], {"large": 1}),
    "small bundles fill what a large one leaves": (SIZES, [(GPU, 3), ({"gpu": 5}, 1)], {"large": 1}),
    "the scarcest resource decides": (
        {"lean": node(1, cpu=8, memory=16), "roomy": node(1.5, cpu=8, memory=64)},
        [({"cpu": 2, "memory": 16}, 8)],
        {"roomy": 2},
    ),
    "CPU work rides along with GPU work": (
        {"cpu": node(0.3, cpu=4), "a10": node(1, cpu=8, gpu=1)},
        [({"cpu": 4}, 3), ({"cpu": 4, "gpu": 1}, 2)],
        {"a10": 2, "cpu": 1},
    ),
    "a market is respected": (
        {"small": SMALL, "spot": SPOT},
        [(GPU, 1, "on_demand"), (GPU, 2, "spot"), (GPU, 4)],
        {"small": 1, "spot": 6},
    ),
    "free instances first, up to their max": (
        {"owned": node(0, gpu=1) | {"max": 2}, **SIZES},
        [(GPU, 3)],
        {"owned": 2, "small": 1},
    ),
    "memory in bytes": ({"big": node(9, memory=2048 * GIB)}, [({"memory": 1024 * GIB}, 100)], {"big": 50}),
    "a minimum is filled before more is bought": (
        {"small": SMALL, "dear": DEAR | {"min": 2}},
        [(GPU, 3)],
        {"dear": 2, "small": 1},
    ),
}


@pytest.mark.parametrize(("node_types", "bundles", "expected"), MIXES.values(), ids=MIXES)
def test_the_cheapest_mix(node_types, bundles, expected):
    w = Scripted(node_types)
    w.demand(*bundles)
    w.run(5)
    assert sum(map(Counter, w.shapes()), Counter()) == expected


LIMITS = {
    "max_instances": ({"small": SMALL}, {"max_instances": 3}, {"small": 3}, "AtMax"),
    "a type's max": ({"small": SMALL | {"max": 4}}, {}, {"small": 4}, "AtMax"),
    "max_hourly_cost, to the cent": ({"small": node(0.1, gpu=1)}, {"max_hourly_cost": 0.3}, {"small": 3}, "CostCapped"),
    "the most that a budget buys": (SIZES, {"max_hourly_cost": 7.5}, {"large": 1, "small": 1}, "CostCapped"),
    "few slots go to large types": (
        {"small": SMALL, "large": node(9, gpu=8)},
        {"max_instances": 2},
        {"large": 2},
        None,
    ),
    "past a type's max, the next": ({"small": SMALL | {"max": 4}, "dear": DEAR}, {}, {"small": 4, "dear": 6}, None),
}


@pytest.mark.parametrize(("node_types", "settings", "expected", "condition"), LIMITS.values(), ids=LIMITS)
def test_limits_count_what_is_on_its_way(node_types, settings, expected, condition):
    w = Scripted(node_types, **settings)
    w.demand((GPU, 10))
    w.demand((GPU, 10), ({"gpu": 0}, 1))
    w.run(100, step=10)
    assert w.shapes() == [expected]
    assert list(w.pool_conditions()) == ([condition] if condition else [])


def test_an_instance_counts_against_the_limits_until_it_is_gone():
    w = Scripted({"small": SMALL}, max_hourly_cost=1, idle_timeout=0)
    w.report("i-old", "running", busy=False)
    w.demand((GPU, 1))
    w.report("i-old", "drained")
    assert w.shapes() == []
    w.report("i-old", "terminated")
    assert w.shapes() == [{"small": 1}]


def test_free_room_is_used_first_even_on_its_way():
    w = Scripted(SIZES)
    w.demand((GPU, 7))
    w.demand(({"gpu": 0.5}, 1), requester="a")
    w.fill()
    w.demand(({"gpu": 0.5}, 2), requester="b")
    assert w.shapes() == [{"large": 1}, {"small": 1}]


def test_a_demand_replaces_only_that_requesters_last():
    w = Scripted({"small": SMALL})
    w.demand((GPU, 2), requester="a")
    w.demand((GPU, 3), requester="b")
    w.demand((GPU, 1), requester="a")
    w.step("demand", ts=w.epoch, requester="b", bundles=[{"resources": GPU, "count": 50}])
    assert w.state()["goal"]["demand"] == {"gpu": 4}
    assert w.shapes() == [{"small": 2}, {"small": 3}]


def test_a_deployments_demand_lapses_after_a_day_of_silence_and_a_requesters_stands():
    w = Scripted({"small": SMALL})
    w.demand((GPU, 1))
    w.fill()
    for seq in (1, 2):
        w.step("demand", requester="shop/api", seq=seq, bundles=[{"resources": {"tpu": 1}, "count": 1}])
        w.run(23 * 3600, step=3600)
        assert w.state()["goal"]["demand"] == {"gpu": 1, "tpu": 1}
    w.run(3 * 3600, step=3600)
    assert (w.state()["goal"]["demand"], w.pool_conditions()) == (GPU, {})


def test_demand_that_fits_nothing_is_named_and_is_met_once_a_type_fits():
    w = Scripted({"small": SMALL})
    w.demand(({"gpu": 2}, 3), (GPU, 1))
    assert "3 x {gpu: 2}" in w.pool_conditions()["Infeasible"]
    assert w.state()["goal"]["unmet"] == {"gpu": 6}
    w.pool(SIZES)
    assert (w.shapes(), w.pool_conditions()) == ([{"small": 1}, {"large": 1}], {})


def test_a_vast_shortage_can_still_be_stored():
    w = Scripted({"small": SMALL})
    w.demand(({"memory": 1e13}, 1_000_000))
    assert w.state()["goal"]["unmet"] == {"memory": 1e19}


@pytest.mark.parametrize(
    ("bundles", "field"),
    [([({"gpu": size / 1000}, 1) for size in range(1, 502)], "bundles"), ([({"disk": 2e13}, 1)], "resources")],
)
def test_a_demand_past_the_stated_limits_is_refused_and_the_last_stands(bundles, field):
    w = Scripted({"small": SMALL})
    w.demand((GPU, 1))
    with pytest.raises(ValueError, match=field):
        w.demand(*bundles)
    assert w.state()["goal"]["demand"] == GPU


def test_what_is_queued_is_dropped_when_demand_falls():
    w = Scripted({"small": SMALL}, max_concurrent_launches=2)
    w.demand((GPU, 5))
    w.demand((GPU, 3))
    assert w.states() == {"requested": 2, "queued": 1}


@pytest.mark.parametrize(("left", "kept"), [(2, {"small": 2}), (3, {"large": 1}), (9, {"large": 1, "small": 1})])
def test_when_demand_falls_the_cheapest_instances_stay(left, kept):
    w = Scripted(SIZES)
    w.demand((GPU, 18))
    w.fill()
    w.demand((GPU, left))
    w.run(310, step=10)
    assert Counter(each["node_type"] for each in w.state()["instances"] if each["state"] == "running") == kept
    assert len(w.shapes()) == 1


def test_when_demand_falls_busy_instances_and_minimums_hold_it_first():
    w = Scripted({"small": SMALL, "dear": DEAR | {"min": 1}, "large": LARGE})
    w.fill()
    w.demand((GPU, 11))
    large, *small = w.fill()
    w.report(large, "running", "large", busy=True)
    w.demand((GPU, 9))
    w.run(310, step=10)
    assert sorted(w.drained()) == small


def test_a_launch_larger_than_one_tick_is_announced_whole_and_in_order():
    w = Scripted({"small": SMALL}, max_instances=1500, max_concurrent_launches=1500)
    w.demand((GPU, 1500))
    assert w.shapes() == [{"small": 1500}]
    assert [move["to"] for move in w.sent("instance.transition")] == ["queued"] * 1500 + ["requested"] * 1500


def test_spot_is_spread_over_the_types_within_spot_spread():
    node_types = {"a": SPOT, "b": SPOT | {"price": 0.33}, "c": SPOT | {"price": 0.36}, "d": SPOT | {"price": 0.5}}
    plain, spread = Scripted(node_types), Scripted(node_types, spot_spread=0.2)
    for w in (plain, spread):
        w.demand((GPU, 7))
        w.demand((GPU, 9))
    assert plain.shapes() == [{"a": 7}, {"a": 2}]
    assert spread.shapes() == [{"a": 3, "b": 2, "c": 2}, {"b": 1, "c": 1}]


def test_shadow_mode_shows_what_it_would_launch_and_sends_nothing():
    w = Scripted(SIZES, mode="shadow", idle_timeout=10)
    w.report("i-1", "running", busy=False)
    w.run(30)
    w.demand((GPU, 10))
    assert (w.commands, w.state()["would_launch"]) == ([], {"large": 1, "small": 1})
    w.pool(SIZES)
    assert w.shapes() == [{"large": 1, "small": 1}]


def sizes(most):
    return st.fixed_dictionaries({"cpu": st.integers(1, most), "gpu": st.integers(0, most // 2)})


def offers_for(types, wanted):
    offers = []
    for index, (size, price, headroom) in enumerate(types):
        hosts = frozenset(shape for shape in wanted if shape.times_in(amounts(size), 1))
        offers.append(Offer(f"t{index}", price, amounts(size), headroom, hosts))
    return offers


@given(
    types=st.lists(st.tuples(sizes(16), st.integers(0, 9), st.integers(0, 30)), min_size=1, max_size=4),
    wanted=st.dictionaries(
        sizes(6).map(lambda size: ResourceShape.of(size, None)), st.integers(1, 30), min_size=1, max_size=4
    ),
    slots=st.integers(0, 40),
    budget=st.integers(0, 200),
)
def test_a_mix_fits_keeps_to_its_limits_and_stops_only_at_them(types, wanted, slots, budget):
    offers, quota = offers_for(types, wanted), Quota(slots, budget)
    mix = cheapest_mix(wanted, offers, quota)
    for purchase in mix:
        used = {}
        for shape, count in purchase.contents.items():
            shape.add_to(used, count)
        assert all(amount <= purchase.offer.capacity[name] for name, amount in used.items())
    left = quota.after(mix)
    assert packed(mix) <= Counter(wanted)
    assert min(left.instances, left.hourly_cost) >= 0
    assert all(left.bought.get(offer.node_type, 0) <= offer.headroom for offer in offers)
    unmet = Counter(wanted) - packed(mix)
    assert not any(left.most(offer) and offer.shapes & unmet.keys() for offer in offers)


@given(st.lists(st.tuples(st.integers(1, 16), st.integers(1, 40)), min_size=1, max_size=3), st.integers(1, 24))
def test_one_size_of_bundle_gets_the_very_cheapest_mix(types, count):
    wanted = {ResourceShape.of(GPU, None): count}
    mix = cheapest_mix(wanted, offers_for([({"gpu": gpus}, price, 99) for gpus, price in types], wanted), Quota(99))
    least = min(
        sum(each * price for each, (_, price) in zip(counts, types, strict=True))
        for counts in product(*(range(count // gpus + 2) for gpus, _ in types))
        if sum(each * gpus for each, (gpus, _) in zip(counts, types, strict=True)) >= count
    )
    assert (packed(mix), cost(mix)) == (wanted, least)
