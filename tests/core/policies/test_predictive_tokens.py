"""The predictive policy on servers that count tokens. At 20 requests a second the level takes about 9 replicas."""

import pytest

from support.llm_fleet import LEVEL, Hardware, LlmFleet

MINUTE, HOUR = 60, 3600


def fleet(replicas=10, policy=LEVEL, most=100, **options):
    servers = LlmFleet(**options)
    servers.deploy(policy=policy, max_replicas=most, initial_replicas=replicas)
    return servers


def test_the_level_alone_is_kept_from_the_first_hour():
    servers = fleet(20)
    assert servers.serve(HOUR, 20) >= 0.95
    assert 9 <= servers.target() <= 11


def test_it_learns_what_tokens_cost_and_says_so():
    servers = fleet()
    servers.serve(30 * MINUTE, 20)
    learned = servers.status()["learned"]
    costs = [learned[f"{name}_seconds"] for name in ("step", "output_token", "prompt_token")]
    assert costs == pytest.approx([0.03, 0.0005, 0.0001], rel=0.2)
    assert learned["replica_rps"] == pytest.approx(2.3, rel=0.2)
    assert "ms a prompt token" in servers.status()["goal"]["advice"]
    assert f"with {learned['on_time']:.1%} on time"[:7] in servers.status()["goal"]["advice"]


def test_longer_prompts_at_the_same_rate_are_followed_within_a_start_up():
    servers = fleet()
    servers.serve(30 * MINUTE, 20)
    before, servers.prompt = servers.target(), 3000
    servers.serve(servers.startup_s * 2 // 3, 20)
    assert servers.target() >= 1.8 * before


def test_a_lasting_rise_is_not_also_provided_for_as_a_surprise():
    servers = fleet(4)
    servers.serve(10 * MINUTE, 7)
    servers.serve(10 * MINUTE, 20)
    assert servers.target() <= 20  # It is paying a debt. Another rise as large would take over 27.


@pytest.mark.parametrize(
    "withheld",
    [
        ("late", "slow"),
        ("ttft_seconds", "itl_seconds"),
        ("requests", "started", "finished", "late", "slow", "ttft_seconds"),
    ],
    ids=["no misses", "no times", "as llama.cpp"],
)
def test_a_figure_that_is_not_reported_is_not_zero(withheld):
    servers = fleet(withheld=withheld)
    assert servers.serve(40 * MINUTE, 20) >= 0.94
    assert servers.target() <= 16


def test_a_debt_is_paid_back():
    steady, indebted = fleet(), fleet()
    for servers, rps in (steady, 20), (indebted, 45):
        servers.serve(20 * MINUTE, 20)
        servers.serve(MINUTE, rps)
        servers.serve(10 * MINUTE, 20)
    assert 1 - indebted.serve(20 * MINUTE, 20) < 0.8 * (1 - steady.serve(20 * MINUTE, 20))


def test_no_start_is_cancelled():
    servers = fleet(startup_s=120, policy=LEVEL | {"startup": 120})
    servers.serve(10 * MINUTE, 20)
    servers.serve(40, 40)
    ordered = servers.target()
    servers.serve(80, 1)
    assert servers.target() >= ordered > 12


def test_replicas_go_soon_after_the_traffic():
    servers = fleet()
    servers.serve(30 * MINUTE, 20)
    servers.serve(15 * MINUTE, 1)
    assert servers.target() <= 2


def test_one_slow_replica_is_replaced_and_named():
    servers = fleet()
    servers.serve(20 * MINUTE, 20)
    before, servers.replicas["api"][0].slowness = servers.target(), 10
    servers.serve(20 * MINUTE, 20)
    assert servers.target() <= before + 3
    assert "the trouble is on pod-1 alone" in servers.conditions()["LevelNotMet"]


def test_lateness_that_replicas_cannot_cure_is_not_bought_for():
    servers = fleet()
    servers.always_late = 0.2
    servers.serve(HOUR, 20)
    assert servers.target() <= 12
    assert "more replicas do not help" in servers.conditions()["LevelNotMet"]


def test_a_limit_below_an_empty_step_is_named_and_not_bought_for():
    servers = fleet(hardware={"api": Hardware(step_s=0.15)})
    servers.serve(20 * MINUTE, 20)
    assert servers.target() <= 10
    assert "passes max_tpot on any count" in servers.conditions()["LevelNotMet"]


def test_a_level_that_the_maximum_prevents_is_a_condition_until_it_is_kept():
    servers = fleet(6, most=6)
    servers.serve(10 * MINUTE, 20)
    assert servers.conditions()["LevelNotMet"] == (
        "Fewer than 95% of the recent requests were on time, and the deployment is at max_replicas."
    )
    servers.serve(30 * MINUTE, 5)
    assert servers.conditions() == {}
