"""What `setpoint status` and `setpoint explain` say, of a fleet with one of each kind of trouble."""

import asyncio
import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from setpoint.cli.screens import explanation, overview
from setpoint.console.figures import figure, money
from setpoint.console.freshness import warning
from setpoint.console.queries import NotFound
from setpoint.console.remedies import remedy
from setpoint.storage.formats import Heartbeat
from setpoint_schemas import Refused
from setpoint_schemas.conditions import ConditionType
from support.console import Site, llm_metrics, troubled_site
from support.replicas import following

A10 = {"a10": {"resources": {"gpu": 1}, "price": 1}}


@pytest.fixture(scope="module")
def troubled():
    return asyncio.run(troubled_site())


def unstyle(line):
    return re.sub(r"\x1b\[[0-9]+m", "", line)


async def explained(site, name):
    await site.save()
    return [unstyle(line) for line in explanation.screen(await site.queries.explain(name))]


def opening(lines):
    """What stands above the first empty line."""
    return "\n".join(lines[: lines.index("")])


CAUSES = {
    "stale/api": ["target of 4", "Without usable metrics", "MetricsStale", "No fresh metric", "setpoint scrape"],
    "full/api": ["target of 8", "load of 30", "AtMax", "max_replicas is 8", "setpoint pin full/api"],
    "homeless/api": ["0 are ready", "WaitingForCapacity", "h100 (InsufficientInstanceCapacity)", "until 2027-"],
    "unheard/api": ["no actuator has reported", "ActuatorSilent", "setpoint actuate"],
    "broken/api": ["RolledBack", "v2 kept failing", "setpoint rollout retry broken/api"],
    "shadow/api": ["shadow mode", "recommends 7 replicas", "12 running", "No command is sent"],
    "calm/api": ["target of 3 replicas; 3 are ready", "load of 3", "for nothing"],
    "big": ["runs 0 instances", "no room for 1 gpu", "WaitingForCapacity", "in backoff"],
    "gpu": ["runs 3 instances", "3.75 an hour", "asked for 3 gpu"],
}


@pytest.mark.parametrize(("name", "phrases"), CAUSES.items(), ids=CAUSES)
async def test_the_first_lines_name_the_cause(troubled, name, phrases):
    answer = opening(await explained(troubled, name))
    assert [phrase for phrase in phrases if phrase not in answer] == [], answer
    assert answer.count("\n") < 6
    assert answer.count("Cause ") == (name not in ("shadow/api", "calm/api", "gpu"))


@pytest.mark.parametrize("name", ["big", "homeless/api"])
async def test_launch_errors_are_listed_by_request_and_node_type(troubled, name):
    rows = [line.split()[2:6] for line in await explained(troubled, name) if " ago  " in line]
    errors = troubled.replay.status("big")["launch_errors"]
    assert {error["node_type"] for error in errors} == {"h100", "h200"}
    for error in errors:
        assert [error["request_id"], error["node_type"], str(error["count"]), *error["codes"]] in rows


async def test_the_fleet_lists_trouble_first(troubled):
    lines = [unstyle(line) for line in overview.overview_screen(await troubled.queries.overview())]
    assert lines[0] == "7 deployments and 2 pools: 6 attention, 1 shadow, 2 steady."
    rows = [line.split() for line in lines if "/api " in line]
    assert [row[1] for row in rows] == ["attention"] * 5 + ["steady", "shadow"]
    assert rows[-1][:5] == ["shadow/api", "shadow", "7", "12", "12"]
    assert rows[4][:5] == ["unheard/api", "attention", "5", "-", "-"]


@pytest.mark.parametrize("name", ["stale", "broken", "homeless", "big"])
async def test_the_stored_document_is_the_one_that_python_gives(troubled, name):
    document, _ = await troubled.queries.status(name)
    assert msgspec.to_builtins(document) == troubled.replay.status(name)


async def test_a_silence_grows_though_the_owner_is_not_stored_again():
    site = Site()
    site.deploy("chat/llm", load=2)
    site.live(20)
    site.loads, site.down = {}, True
    site.live(600)
    await site.save()
    site.now += 7200
    await site.save(owners=False)
    told = await site.queries.explain("chat/llm")
    assert [cause.type for cause in told.causes] == ["MetricsStale", "ActuatorSilent"]
    assert "2h10m" in told.causes[0].message
    assert told.headline.endswith("2 ran when the actuator last reported.")
    [row] = (await site.queries.overview()).deployments
    assert row.conditions == ("MetricsStale", "ActuatorSilent")


async def test_old_state_says_so_first():
    site = Site()
    site.deploy("chat/llm", load=2)
    site.live(20)
    await site.save()
    site.now += 300
    status, warned = await site.queries.status("chat")
    screens = [
        explanation.screen(await site.queries.explain("chat")),
        overview.overview_screen(await site.queries.overview()),
        overview.owner_screen(status, warned, site.now),
    ]
    for screen in screens:
        assert unstyle(next(screen)).startswith("Warning   No worker has saved this state for 5m")
    assert not status.conditions, "the worker's silence was blamed on the metrics"


@pytest.mark.parametrize(
    ("heartbeats", "said"),
    [
        ([Heartbeat(2, 99, 100), Heartbeat(2, 90, float("inf"))], None),
        ([Heartbeat(2, 99, 100), Heartbeat(2, 40, 41)], "1 of the 2 partitions for 1m,"),
        ([Heartbeat(2, 99, 100), None], "1 of the 2 partitions,"),
        ([None], "No worker has saved this state,"),
        ([Heartbeat(1, 99, 9)], "1m30s overdue"),
    ],
)
def test_warnings(heartbeats, said):
    warned = warning(heartbeats, now=100)
    assert said in warned if said else warned is None


@pytest.mark.parametrize(
    ("pool", "said"),
    [
        (None, "There is no pool gpu"),
        ({"mode": "shadow"}, "so it launches nothing"),
        ({"max_instances": 1}, "Raise max_instances"),
        ({"max_hourly_cost": 1.5}, "CostCapped in pool gpu"),
        ({"node_types": {"cpu": {"resources": {"cpu": 8}, "price": 1}}}, "Infeasible in pool gpu"),
    ],
)
async def test_the_cause_may_lie_in_the_pool(pool, said):
    site = Site()
    if pool:
        site.apply({"pool": "gpu", "max_instances": 9, "node_types": A10, **pool})
    site.deploy("chat/llm", control="replicas", pool="gpu", resources={"gpu": 1}, min_replicas=3, load=3)
    site.live(40)
    assert said in opening(await explained(site, "chat/llm"))


@pytest.mark.parametrize(
    ("spec", "load", "said"),
    [
        ({"min_replicas": 4, "max_replicas": 4, "policy": None}, None, "are both 4"),
        ({"min_replicas": 4}, 1, "min_replicas raises that to 4"),
        ({"overprovision": 2}, 3, "Spares add 2."),
        ({"overprovision": 2, "max_replicas": 4}, 3, "Spares add what max_replicas allows."),
        ({"watched": False}, None, "has no target yet"),
        ({"policy": following(upscale_delay_s=600), "initial_replicas": 1}, 5, "from 1 to 5, until 2027-"),
        ({"fallback_replicas": 6, "stale_after": 5}, None, "falls back to 6"),
        ({"policy": {"type": "custom", "name": "missing"}}, 1, "Without an answer from its policy"),
        ({"config": {"batch": 8}}, 1, "Config    in step"),
    ],
)
async def test_why_this_count(spec, load, said):
    site = Site()
    site.deploy("chat/llm", load, **spec)
    site.live(60)
    assert said in "\n".join(await explained(site, "chat/llm"))


async def test_a_replica_leads_to_its_pod():
    site = Site()
    site.deploy("chat/llm", control="replicas", watched=False)
    site.send("replica.status", app="chat", deployment="llm", replica="r1", status="ready", platform_name="llm-0-x7")
    site.live(10)
    assert any("r1 (llm-0-x7)" in line for line in await explained(site, "chat/llm"))


async def test_what_the_default_policy_has_learned_is_shown_and_its_signal_is_charted():
    site = Site()
    site.deploy("tokens/llm", load=llm_metrics(rps=6, late_share=0.02), policy={"max_ttft": 2.5, "objective": 0.95})
    site.deploy("plain/llm", load=lambda seconds: {"ongoing": 3, "requests": 6 * seconds}, policy={"capacity_rps": 2})
    site.live(120)
    tokens, plain = ["\n".join(await explained(site, name)) for name in ("tokens", "plain")]
    assert re.search(r"Learned   On time, in about a day: 9[78].*A prompt token adds: [\d.]+ ms", tokens, re.DOTALL)
    assert "A replica serves: " in plain
    assert "token" not in plain
    cited = [(await site.queries.trend(name, "llm")).signals[0].name for name in ("tokens", "plain")]
    assert cited == ["prompt_tokens", "rate"]


async def test_the_cache_is_charted_as_a_share():
    site = Site()
    hpa = {"type": "hpa", "metrics": [{"name": "kv_cache", "target": 0.5}]}
    site.deploy("chat/llm", load=lambda _: {"gauges": {"kv_cache": 1.5}}, initial_replicas=3, policy=hpa)
    site.live(60)
    await site.save()
    [signal] = (await site.queries.trend("chat", "llm")).signals
    assert (signal.unit, signal.values[-1]) == ("share", 0.5)


async def test_a_trailing_slash_is_ignored(troubled):
    assert [(await troubled.queries.explain(name)).name for name in ("calm/api/", "gpu/")] == ["calm/api", "gpu"]


@pytest.mark.parametrize(
    ("value", "as_figure", "as_money"),
    [(0, "0", "0.00"), (0.0042, "0.0042", "0.0042"), (0.05, "0.05", "0.05"), (1200.5, "1,200.5", "1,200.50")],
)
def test_a_small_amount_is_not_shown_as_zero(value, as_figure, as_money):
    assert (figure(value), money(value)) == (as_figure, as_money)


async def test_a_pin_is_explained_but_needs_no_attention():
    site = Site()
    site.deploy("chat/llm", load=2)
    site.send("pin", app="chat", deployment="llm", replicas=9)
    site.live(30)
    answer = opening(await explained(site, "chat/llm"))
    assert "pinned at 9" in answer
    assert "setpoint unpin chat/llm" in answer
    assert (await site.queries.overview()).totals.states == {"pinned": 1}


async def test_a_users_text_cannot_drive_the_terminal():
    site = Site()
    site.deploy("chat/llm", load=2, watched=False)
    site.live(10)
    site.send("command.result", app="chat", deployment="llm", command="c", error="no\x1b[2J\nCause {name}")
    lines = await explained(site, "chat/llm")
    assert any(line.endswith(r"no\x1b[2J\nCause {name}") for line in lines)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("clam/api", "no app or pool clam; did you mean calm?"),
        ("calm/apo", "calm has no deployment .apo.; did you mean api?"),
        ("gpu/api", "gpu is a pool"),
        ("", "not the name"),
        ("\udcff", "not the name"),
    ],
)
async def test_an_unknown_name(troubled, name, said):
    with pytest.raises(NotFound, match=said):
        await troubled.queries.explain(name)


async def test_an_empty_store_and_a_damaged_one():
    site = Site()
    with pytest.raises(Refused, match="no worker has saved anything"):
        await site.queries.overview()
    site.deploy("chat/llm")
    await site.save()
    site.store.slots[0].snapshots["chat"] = b"\xc1"
    with pytest.raises(Refused, match="cannot read the state of chat"):
        await site.queries.explain("chat")


@pytest.mark.parametrize("condition", get_args(ConditionType))
def test_every_condition_has_a_remedy_and_a_place_in_the_manual(condition):
    assert remedy(condition, "chat/llm").endswith(".")
    assert f"| `{condition}` |" in (Path(__file__).parents[2] / "docs/console.md").read_text()


def test_a_shortage_lasts_through_each_retry_and_ends_with_a_launch():
    site = Site()
    site.cloud.profile.capacity = {"a10": 0}
    site.apply({"pool": "gpu", "max_instances": 9, "node_types": A10})
    site.deploy("chat/llm", control="replicas", pool="gpu", resources={"gpu": 1}, min_replicas=3, load=3)
    site.live(20)

    def shortages():
        held = (each for name in ("gpu", "chat") for each in site.replay.status(name)["conditions"])
        return [each["since"] for each in held if each["type"] == "WaitingForCapacity" and not each.get("routine")]

    began, launches = shortages(), len(site.sent("instance.launch"))
    assert len(began) == 2
    for _ in range(60):
        site.live(5)
        assert shortages() == began
    assert len(site.sent("instance.launch")) >= launches + 2
    site.cloud.profile.capacity = {}
    site.live(600)
    assert shortages() == []


async def test_a_division_says_who_wants_what_who_got_what_and_why():
    site = Site()
    site.apply({"pool": "fleet", "capacity": {"gpu": 8}})
    site.deploy("gold/api", 5, pool="fleet", resources={"gpu": 1}, priority=10)
    site.deploy("batch/api", 9, pool="fleet", resources={"gpu": 1})
    site.live(60)
    row = "batch/api 0 1 1 gpu 1 9 3 3 the rest is held by gold/api (5 replicas, priority 10)"
    deployment, pool = await explained(site, "batch/api"), await explained(site, "fleet")
    status = overview.owner_screen(site.replay._driver.engine.status("fleet"), None, site.now)
    for lines in (deployment, pool, status):
        assert row in [" ".join(line.split()) for line in lines]
    assert "Pool fleet grants it 3." in opening(deployment)
    assert "BudgetLimited" in opening(deployment)
    assert "It is asked for 14 gpu by 2 deployments, and grants 8 gpu." in opening(pool)
    assert "instance" not in "".join(pool)
