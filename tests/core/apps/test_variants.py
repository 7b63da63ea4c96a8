"""One model on two kinds of hardware. `slow` has half the speed of `fast`, so 20 requests a second take 9 or 18."""

from random import Random

import pytest

from setpoint.core.apps.variants.mix import Offer, cheapest_mix
from setpoint_schemas import Refused
from support.llm_fleet import LEVEL, Hardware, LlmFleet
from support.world import World

MINUTE, HOUR = 60, 3600
POLICY = {"type": "variants", **LEVEL}


def variant(price, **spec):
    return {"min_replicas": 0, "max_replicas": 50, "initial_replicas": 0, "price": price, **spec}


def fleet(fast, slow, room=1000, pool=None):
    servers = LlmFleet({"fast": Hardware(room=room), "slow": Hardware(output_s=0.001, prompt_s=0.0002)})
    if pool:
        servers.send("apply", spec=pool)
    servers.apply(POLICY, fast=fast, slow=slow)
    return servers


def test_an_unknown_variant_is_tried_once_and_dropped_if_it_is_dearer():
    servers = fleet(variant(10, initial_replicas=10), variant(8))
    assert servers.serve(HOUR, 20) >= 0.95
    assert servers.targets("slow") == [0, 1, 0]
    assert "one slow is on trial" in servers.sent(deployment="slow")[1]["detail"]
    assert servers.conditions("slow") == {}


def test_a_cheaper_variant_is_ready_before_the_dearer_one_goes():
    servers = fleet(variant(10, initial_replicas=10), variant(2))
    for _ in range(45):
        assert servers.serve(MINUTE, 20) >= 0.9
    assert servers.counts()["fast"] == 0
    assert 17 <= servers.counts()["slow"] <= 23


def test_variants_of_like_value_do_not_take_turns():
    servers = fleet(variant(10, initial_replicas=10), variant(4.8))
    for prompt in 1000, 400, 1500, 1000:
        servers.prompt = prompt
        servers.serve(20 * MINUTE, 20)
    assert servers.targets("slow") == [0, 1, 0]


@pytest.mark.parametrize("limit", ["maximum", "budget", "unschedulable"])
def test_what_one_variant_cannot_get_goes_to_the_next(limit):
    fast = {"maximum": {"max_replicas": 4}, "budget": {"pool": "gpus", "resources": {"gpu": 1}}}.get(limit, {})
    servers = fleet(
        variant(10, initial_replicas=4, **fast),
        variant(8),
        room=4 if limit == "unschedulable" else 1000,
        pool={"pool": "gpus", "capacity": {"gpu": 4}},
    )
    servers.serve(5 * MINUTE, 7)
    servers.serve(5 * MINUTE, 20)
    assert servers.serve(35 * MINUTE, 20) >= 0.95  # The rise is a debt, which takes about this long to pay.
    assert len(servers.ready("fast")) == 4
    assert 9 <= servers.counts()["slow"] <= 20
    assert "AtMax" not in servers.conditions("fast")


def test_the_spill_goes_back_when_there_is_room():
    servers = fleet(variant(10, initial_replicas=4), variant(8, initial_replicas=12), room=4)
    servers.serve(20 * MINUTE, 20)
    servers.hardware["fast"].room = 1000
    assert servers.serve(10 * MINUTE, 20) >= 0.95
    assert servers.counts()["slow"] == 0


def test_a_pin_counts_toward_the_demand():
    servers = fleet(variant(10, initial_replicas=10), variant(8))
    servers.tell("pin", "slow", replicas=10)
    assert servers.serve(30 * MINUTE, 20) >= 0.95
    assert servers.counts()["slow"] == 10
    assert servers.counts()["fast"] <= 6


def test_silence_holds_every_count():
    servers = fleet(variant(10, max_replicas=4, initial_replicas=4), variant(8, initial_replicas=12))
    servers.serve(10 * MINUTE, 20)
    servers.run(MINUTE, step=10)
    before = servers.target("fast"), servers.target("slow")
    servers.run(HOUR, step=10)
    assert (servers.target("fast"), servers.target("slow")) == before


def test_it_sleeps_when_idle_and_a_gateway_wakes_the_cheapest():
    servers = fleet(variant(10, initial_replicas=10), variant(8))
    servers.serve(20 * MINUTE, 20)
    servers.serve(20 * MINUTE, 0)
    assert servers.counts() == {"fast": 0, "slow": 0}
    servers.run(30, lambda: servers.metric(deployment="fast", queued=1), step=5)
    assert servers.target("fast") + servers.target("slow") == 1


def test_a_restart_changes_no_decision():
    def commands(restarting):
        servers = fleet(variant(10, initial_replicas=10), variant(2))
        for _ in range(25):
            servers.serve(MINUTE, 20)
            if restarting:
                servers.replay.restart()
        return servers.commands

    assert commands(restarting=True) == commands(restarting=False)


def test_no_ready_capacity_goes_while_the_demand_needs_it():
    random = Random(20)
    for _ in range(3000):
        offers = []
        for _ in range(random.randint(1, 4)):
            low, ready, count, high = sorted(random.randint(0, 12) for _ in range(4))
            offers.append(Offer(random.uniform(0.2, 3), count, ready, low, high, random.randint(ready, 12), False))
        demand = random.uniform(0, 40)
        mix = list(zip(offers, cheapest_mix(offers, demand, random.uniform(0, 3)), strict=True))
        ready_before = sum(offer.ready * offer.speed for offer in offers)
        obtainable = sum(offer.most * offer.speed for offer in offers)
        assert all(offer.low <= count <= offer.high for offer, count in mix)
        assert sum(min(offer.ready, count) * offer.speed for offer, count in mix) > min(demand, ready_before) - 1e-6
        assert sum(min(offer.most, count) * offer.speed for offer, count in mix) > min(demand, obtainable) - 1e-6


@pytest.mark.parametrize(
    ("deployments", "error"),
    [
        ({"a": variant(1), "b": {"max_replicas": 3}}, "deployments.b.price: required of a variant"),
        ({"a": variant(1, policy={})}, "deployments.a.policy: a variant is sized by the app's policy"),
        ({"a": {"max_replicas": 1}}, "deployments: from 1 to 16 of them must have a price"),
    ],
)
def test_a_mistaken_spec_is_refused(deployments, error):
    with pytest.raises(Refused, match=error):
        World().apply(POLICY, **deployments)
