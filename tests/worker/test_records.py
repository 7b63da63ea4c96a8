"""Records that are misplaced, bad, or too many."""

import asyncio
import json

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from setpoint.core.apps.deployment import Deployment
from setpoint.core.base.tick_context import MAX_COMMANDS_PER_TICK
from setpoint_adapters.bus import Bus
from setpoint_adapters.memory.log import MemoryPartition
from setpoint_schemas import encode
from setpoint_schemas.events import Apply, ConfigObserved, Delete, Pin
from setpoint_schemas.ports import Outgoing
from setpoint_schemas.rejected import MAX_ORIGINAL_BYTES
from setpoint_schemas.signing import Keyring
from support.rig import PARTITIONS, POOL, app, home, virtually

ELSEWHERE = (home("chat") + 1) % PARTITIONS


def misplaced(rig, event, partition=ELSEWHERE):
    return replace(rig.bus.address(event), key=None, partition=partition)


@virtually
async def test_a_record_on_the_wrong_partition_is_forwarded(rig):
    await rig.serve()
    await rig.log.send([misplaced(rig, Apply(ts=rig.now(), spec=app())), misplaced(rig, rig.metric(4))])
    await asyncio.sleep(2)
    assert rig.targets() == [4]
    assert await rig.replayed() == rig.commands()


@pytest.mark.parametrize("deleted", [False, True])
@virtually
async def test_a_forwarded_spec_does_not_undo_the_order_that_overtook_it(rig, deleted):
    await rig.log.send([misplaced(rig, Apply(ts=rig.now() + 100, spec=app(max_replicas=5)))])
    await asyncio.sleep(1)
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(max_replicas=9)), *[Delete(ts=1, app="chat")] * deleted])
    await rig.serve()
    await asyncio.sleep(2)
    status = await rig.status()
    assert status is None if deleted else status.deployments["llm"].goal.max_replicas == 9


@virtually
async def test_partitions_that_are_added_only_forward(rig):
    first = await rig.serve()
    await rig.apply(app())
    await rig.load(2)
    await first.stop()
    rig.partitions("events").extend(MemoryPartition() for _ in range(4))
    reopened = await Bus.open(rig.log, rig.bus.topics, Keyring(), rig.bus.clock, partitions=7)
    await rig.serve(reopened)
    await rig.log.send([misplaced(rig, rig.metric(6), partition=6)])
    await asyncio.sleep(2)
    assert reopened.partitions == PARTITIONS
    assert [(each.previous, each.replicas) for each in rig.commands()] == [(None, 2), (2, 6)]
    assert rig.store.slots[6].snapshots == {}


METRIC = b'{"type":"metric","app":"chat","deployment":"llm","source":"a",%s}'
BAD = {
    "empty": (b"", "malformed", "not valid JSON"),
    "not JSON": (b"{oops", "malformed", "not valid JSON"),
    "not text": (b"\xff\xfe\x00", "malformed", "not valid JSON"),
    "a list": (b"[1]", "malformed", "an event is a JSON object"),
    "deep": (b"[" * 100_000, "malformed", "nested more than"),
    "vast": (b" " * 1_000_000, "malformed", "over the limit"),
    "no such type": (b'{"type":"metrc","ts":1}', "malformed", "metric"),
    "negative": (METRIC % b'"ts":1,"ongoing":-1', "malformed", "ongoing"),
    "from the future": (METRIC % b'"ts":1900000000', "refused", "ahead of the broker's clock"),
    "a bad spec": (encode(Apply(ts=1, spec=app(max_replica=3))), "refused", "max_replicas"),
    "no such app": (encode(Pin(ts=1, app="chta", deployment="llm", replicas=1)), "refused", "no app named chta"),
}


@pytest.mark.parametrize("case", BAD)
@virtually
async def test_a_bad_record_is_rejected_with_its_cause_and_stalls_nothing(rig, case):
    value, cause, words = BAD[case]
    await rig.serve()
    await rig.apply(app())
    await rig.log.send([Outgoing(rig.bus.topics.events, b"chat", value)])
    await rig.load(4)
    [rejected] = rig.rejections()
    assert rejected.cause == cause
    assert words in rejected.error
    assert rig.partitions("events")[rejected.partition].records[rejected.offset].value == value
    assert (rejected.original, rejected.size) == (value[:MAX_ORIGINAL_BYTES], len(value))
    assert rig.targets() == [4]
    assert await rig.replayed() == rig.commands()


@pytest.mark.parametrize(("header", "cause"), [(b"1", "misrouted"), (b"soon", "malformed")])
@virtually
async def test_nothing_is_forwarded_twice(rig, header, cause):
    await rig.serve()
    await rig.log.send([replace(misplaced(rig, rig.metric(1)), headers=[("setpoint-forwarded", header)])])
    await asyncio.sleep(2)
    assert [each.cause for each in rig.rejections()] == [cause]
    assert len(rig.records("events")) == 1


@virtually
async def test_a_producer_cannot_invent_sources_without_end(rig):
    await rig.serve()
    await rig.apply(app(max_replicas=10))
    await rig.bus.publish([rig.metric(1, source=f"s{number}") for number in range(1500)])
    await asyncio.sleep(3)
    assert (await rig.status()).deployments["llm"].inputs.fresh_sources == 1020
    assert [each.type for each in (await rig.status()).conditions if each.type != "AtMax"] == ["TooManySources"]
    assert rig.targets() == [10]


@virtually
async def test_metrics_for_unknown_apps_leave_nothing_behind(rig):
    await rig.serve()
    await rig.bus.publish([rig.metric(1, f"ghost{number}") for number in range(100)])
    await asyncio.sleep(10)
    assert [slot.snapshots for slot in rig.store.slots.values()] == [{}] * PARTITIONS
    assert rig.rejections() == []


@pytest.mark.parametrize("step", ["fold_metric", "reconcile"])
@virtually
async def test_a_fault_in_one_owner_stops_no_other(rig, monkeypatch, step):
    sound = getattr(Deployment, step)
    monkeypatch.setattr(Deployment, step, lambda self, *rest: 1 / 0 if self.app == "chat" else sound(self, *rest))
    names = ["chat", *(f"app{number}" for number in range(6))]
    with capture_logs() as logs:
        running = await rig.serve()
        for name in names:
            await rig.apply(app(name))
            await rig.load(3, name)
        await running.stop()
    assert {line["owner"] for line in logs if line["log_level"] == "error"} == {"chat"}
    assert home("chat") in map(home, names[1:])
    assert [rig.targets(name) for name in names[1:]] == [[3]] * 6
    shown = [each.cause for each in rig.rejections()] + [each.type for each in (await rig.status()).conditions]
    assert ("fault" if step == "fold_metric" else "DecisionFailed") in shown


@virtually
async def test_a_vast_owner_is_served_over_several_ticks(rig):
    await rig.serve()
    await rig.apply(app(control="replicas", min_replicas=2500, max_replicas=2500, template={"args": "x" * 1000}))
    await asyncio.sleep(3)
    starts = rig.commands("replica.start")
    assert len({each.ordinal for each in starts}) == len(starts) == 2500
    ticks = [record for record in rig.records("events") if b'"tick"' in record.value]
    assert len(ticks) >= 2500 / MAX_COMMANDS_PER_TICK


@virtually
async def test_the_claims_of_a_vast_owner_reach_its_pool_in_pages(rig):
    await rig.serve()
    await rig.apply(POOL)
    await rig.apply(app(control="replicas", pool="gpu", resources={"gpu": 1}, min_replicas=20_000, max_replicas=20_000))
    await asyncio.sleep(5)
    assert (await rig.status("gpu")).goal.replicas == 20_000


@virtually
async def test_an_apply_is_refused_if_the_specs_topic_could_not_hold_it(rig):
    """With no actuator, dropped deployments never finish stopping, and they all stay in the app's accepted spec."""
    await rig.serve()
    large = {"control": "replicas", "max_replicas": 1, "template": {"args": "x" * 240_000}}
    *accepted, refused = [await rig.apply({"app": "chat", "deployments": {f"llm{n}": large}}) for n in range(4)]
    assert [list(each.app.deployments) for each in accepted] == [["llm0"], ["llm1"], ["llm2"]]
    assert "still stopping" in refused.error
    assert len(rig.commands("replica.start")) == 3
    assert (await rig.submit(Delete, app="chat")).deleting


@virtually
async def test_deployments_that_have_yet_to_stop_count_towards_the_most_that_an_app_may_have(rig):
    await rig.serve()
    small = {"control": "replicas", "max_replicas": 1}
    await rig.apply({"app": "chat", "deployments": {f"llm{number}": small for number in range(1000)}})
    assert "there are 1001" in (await rig.apply(app())).error
    assert (await rig.submit(Delete, app="chat")).deleting


@virtually
async def test_a_burst_of_orders_with_long_ids_is_acknowledged_in_full(rig):
    ids = [str(number).rjust(253, "\N{ROCKET}") for number in range(1000)]
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(workload={"name": "x" * 250_000}))])
    pin = Pin(ts=rig.now(), app="chat", deployment="llm", replicas=1)
    await rig.bus.publish([replace(pin, id=each) for each in ids])
    await rig.serve()
    await asyncio.sleep(1)
    assert sum(len(json.loads(record.value).get("causes", ())) for record in rig.records("specs")) == len(ids)


@virtually
async def test_a_record_that_the_broker_would_refuse_does_not_block_the_outbox(rig):
    """An update spells out the path of each leaf, so it can be far larger than its spec."""
    await rig.serve()
    with capture_logs() as logs:
        await rig.apply(app(config={"k" * 200: {"k" * 200: {f"leaf{number}": 1 for number in range(3000)}}}))
        await rig.bus.publish([ConfigObserved(ts=rig.now(), app="chat", deployment="llm", config={})])
        await rig.load(3)
    assert {line["event"] for line in logs if line["log_level"] == "error"} == {"dropped a record that is too large"}
    assert rig.targets() == [3]
