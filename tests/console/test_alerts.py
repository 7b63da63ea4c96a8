"""Whatever fires one of the chart's alerts shows as attention, or as a warning above everything else."""

import asyncio
import re
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from ruamel.yaml import YAML

from setpoint.console.overview import rows_of
from setpoint.console.queries import StatusQueries
from setpoint.core.apps.deployment import Deployment
from setpoint.storage.summaries import summarize
from setpoint_schemas.conditions import Condition
from setpoint_schemas.ports import Outgoing
from setpoint_schemas.status import Status
from support.console import Site
from support.rig import app, virtually

ALERTS = Path(__file__).parents[2] / "deploy/chart/files/alerts.yaml"
RULES = {rule["alert"]: rule for group in YAML(typ="safe").load(ALERTS)["groups"] for rule in group["rules"]}
SECONDS = {"m": 60, "d": 86_400}

# Each condition that an alert names, with how long it must have lasted. A routine condition is not exported.
ALERTED = {
    condition: int(rule["for"][:-1]) * SECONDS[rule["for"][-1]]
    for rule in RULES.values()
    for named in re.findall(r'type=~?"([\w|]+)"', rule["expr"])
    for condition in named.split("|")
}


@pytest.fixture(scope="module")
def healthy():
    site = Site()
    site.apply({"pool": "gpu", "max_instances": 1, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1}}})
    site.deploy("chat/llm", load=2)
    site.live(30)
    return [msgspec.convert(site.replay.status(name), Status) for name in ("chat", "gpu")]


@pytest.mark.parametrize(("kind", "lasted_s"), ALERTED.items(), ids=ALERTED)
def test_an_alerted_condition_needs_attention(healthy, kind, lasted_s):
    chat, gpu = healthy
    condition = Condition(kind, chat.as_of - lasted_s, "")
    troubled = replace(chat, deployments={"llm": replace(chat.deployments["llm"], conditions=[condition])})
    for status in troubled, replace(gpu, conditions=[condition]):
        assert [(row.state, row.attention_since) for row in rows_of(summarize(status))] == [
            ("attention", condition.since)
        ]
    assert [row.state for status in healthy for row in rows_of(summarize(status))] == ["steady", "steady"]


@pytest.mark.parametrize("kind", ["WorkerBehind", "DecisionFailed"])
def test_a_condition_of_a_whole_app_shows_on_its_deployments(healthy, kind):
    chat, _ = healthy
    (row,) = rows_of(summarize(replace(chat, conditions=[Condition(kind, chat.as_of, "")])))
    assert (row.state, row.conditions, row.attention_since) == ("attention", (kind,), chat.as_of)


async def kill_the_worker(rig, monkeypatch):
    await rig.started[0].kill()


async def block_the_commits(rig, monkeypatch):
    rig.store.down = True


async def block_the_ticks(rig, monkeypatch):
    rig.log.down = ("events",)


async def raise_a_fault(rig, monkeypatch):
    monkeypatch.setattr(Deployment, "fold_metric", lambda *_: 1 / 0)
    await rig.load(1)


async def send_nonsense(rig, monkeypatch):
    for minute in range(13):
        assert minute > 5 or not (await overview(rig)).incidents
        await rig.bus.send([Outgoing(rig.bus.topics.events, b"chat", b"nonsense")])
        await asyncio.sleep(60)


WORKER_ALERTS = {
    "SetpointDown": (kill_the_worker, "No worker has saved"),
    "SetpointPartitionStuck": (block_the_commits, "No worker has saved"),
    "SetpointDecisionsLate": (block_the_ticks, "overdue"),
    "SetpointFault": (raise_a_fault, "met a fault"),
    "SetpointEventsRejected": (send_nonsense, "have been rejected for 15m"),
}


async def overview(rig):
    return await StatusQueries(rig.store, rig.bus.clock).overview()


@pytest.mark.parametrize(("cause", "said"), WORKER_ALERTS.values(), ids=WORKER_ALERTS)
@virtually
async def test_trouble_in_a_worker_is_shown(rig, monkeypatch, cause, said):
    await rig.serve()
    await rig.apply(app())
    await rig.load(3)
    before = await overview(rig)
    assert (before.warning, before.incidents) == (None, [])
    await cause(rig, monkeypatch)
    await asyncio.sleep(120)
    after = await overview(rig)
    assert said in " ".join([after.warning or "", *after.incidents])


def test_these_tests_cover_every_alert():
    assert {name for name, rule in RULES.items() if "setpoint_owner_condition" not in rule["expr"]} == {*WORKER_ALERTS}
