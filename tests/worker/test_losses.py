"""Servers that go away or forget, and state that cannot be read."""

import asyncio

import msgspec
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from setpoint.storage.formats import SNAPSHOT
from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused
from setpoint_schemas.events import Apply, Delete, InstanceStatus, Pin
from setpoint_schemas.ports import OffsetLost, Outgoing, Unreachable
from support.rig import POOL, PROMPT, app, home, virtually

MANAGED = {"control": "replicas", "pool": "gpu", "resources": {"gpu": 1}}
DISRUPTIVE = {"replica.start", "replica.stop", "instance.launch", "instance.drain", "instance.terminate"}


def flush(rig):
    rig.store.slots.clear()


def expire(rig):
    for segment in rig.partitions("events"):
        segment.expire(segment.end)


def disruptions(rig, since):
    return [command for command in rig.commands(since=since) if command.type in DISRUPTIVE]


@pytest.mark.parametrize("loss", [flush, expire])
@pytest.mark.parametrize("control", ["count", "replicas"])
@virtually
async def test_a_fleet_is_adopted_as_it_stands_after_its_state_is_lost(rig, loss, control):
    first = await rig.serve()
    await rig.actuate()
    await rig.apply(POOL | {"idle_timeout": 10})
    await rig.apply(app(**MANAGED | {"control": control}))
    await rig.load(3, seconds=80)
    assert len(rig.cloud.instances(rig.now())) == 3
    await first.kill()
    await rig.load(3)
    loss(rig)
    lost_at, last_seq = rig.now(), max(command.seq for command in rig.commands())
    await rig.serve()
    await rig.load(3, seconds=400)
    assert disruptions(rig, lost_at) == []
    assert (await rig.status()).deployments["llm"].fact.ready == 3
    await rig.load(4, seconds=80)
    assert len(rig.cloud.instances(rig.now())) == 4
    assert min(command.seq for command in rig.commands(since=lost_at)) > last_seq


@virtually
async def test_after_a_flush_it_waits_five_minutes_for_an_actuator_that_is_silent(rig):
    await rig.serve()
    await rig.apply(app(initial_replicas=1))
    await rig.load(8)
    flush(rig)
    await rig.load(2, seconds=290)
    assert rig.targets() == [1, 8]
    await rig.load(2, seconds=20)
    assert rig.targets() == [1, 8, 2]


@virtually
async def test_pins_and_deletes_outlast_a_flush(rig):
    await rig.serve()
    await rig.apply(app())
    await rig.apply(app("embed"))
    await rig.submit(Pin, app="chat", deployment="llm", replicas=7)
    await rig.submit(Delete, app="embed")
    flush(rig)
    await rig.load(1, seconds=5)
    assert (await rig.status()).deployments["llm"].goal.target == 7
    assert await rig.status("embed") is None


@pytest.mark.parametrize("group_remembers", [True, False])
@virtually
async def test_an_order_that_no_worker_had_answered_outlasts_a_flush(rig, group_remembers):
    first = await rig.serve()
    await rig.apply(app())
    await rig.submit(Pin, app="chat", deployment="llm", replicas=7)
    await rig.submit(Delete, app="chat")
    await rig.apply(app())
    await first.stop()
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(max_replicas=5))])
    flush(rig)
    if not group_remembers:
        rig.log._groups.clear()
    await rig.serve()
    await asyncio.sleep(2)
    goal = (await rig.status()).deployments["llm"].goal
    assert (goal.max_replicas, goal.limited_by) == (5, None)


@pytest.mark.parametrize("later", ["pin", "delete"])
@virtually
async def test_a_forward_that_a_flush_held_up_keeps_its_place_among_the_orders(rig, later):
    first = await rig.serve()
    await rig.apply(app())
    await asyncio.sleep(1)
    late = rig.bus.address(Apply(ts=rig.now(), spec=app(max_replicas=5)))
    late = replace(late, headers=[("setpoint-forwarded", b"%d" % (rig.now() * 1000))])
    await asyncio.sleep(1)
    await (
        rig.submit(Pin, app="chat", deployment="llm", replicas=2) if later == "pin" else rig.submit(Delete, app="chat")
    )
    await first.stop()
    flush(rig)
    await rig.serve()
    await rig.log.send([late])
    await asyncio.sleep(2)
    status = await rig.status()
    assert status.deployments["llm"].goal.max_replicas == 5 if later == "pin" else status is None


@virtually
async def test_a_broker_outage_fires_no_time_out(rig):
    running = await rig.serve()
    await rig.apply(POOL | {"request_timeout": 60})
    await rig.apply(app(initial_replicas=1, pool="gpu", resources={"gpu": 1}))
    await asyncio.sleep(5)
    [launch] = rig.commands("instance.launch")
    rig.log.down = ["events", "commands", "specs"]
    await asyncio.sleep(600)
    assert running.worker.why_not_ready() == ["Kafka at kafka:9092: no answer in time"]
    assert running.worker.why_not_alive() == []
    rig.log.down = []
    await asyncio.sleep(10)
    buffered = {"cloud_id": "i-1", "node_type": "a10", "status": "running", "request_id": launch.request_id}
    await rig.bus.publish([InstanceStatus(ts=launch.ts + 20, pool="gpu", **buffered)])
    await asyncio.sleep(60)
    assert rig.commands("instance.launch") == [launch]
    assert (await rig.status("gpu")).states == {"running": 1}
    assert running.worker.why_not_ready() == []


@virtually
async def test_a_broker_outage_does_not_count_towards_a_delay(rig):
    await rig.serve()
    await rig.apply(app(initial_replicas=8, policy=PROMPT | {"downscale_delay_s": 60}))
    await rig.load(2, seconds=30)
    rig.log.down = ["events"]
    await asyncio.sleep(600)
    rig.log.down = []
    await rig.load(2, seconds=55)
    assert rig.targets() == [8]
    await rig.load(2, seconds=10)
    assert rig.targets() == [8, 2]


@virtually
async def test_nothing_is_decided_while_the_store_is_down_and_nothing_is_lost(rig):
    running = await rig.serve()
    await rig.apply(app(initial_replicas=1))
    rig.store.down = True
    await asyncio.sleep(2)
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(max_replicas=6))])
    await rig.load(3, seconds=30)
    assert running.worker.why_not_ready() == ["Redis at redis:6379: no answer in time"]
    await rig.load(9)
    rig.store.down = False
    await rig.load(9, seconds=5)
    assert rig.targets() == [1, 6]
    assert running.worker.why_not_ready() == []


def newer(_):
    return msgspec.msgpack.encode((2, "something else"))


def newer_owner(data):
    snapshot = SNAPSHOT.decode(data)
    return SNAPSHOT.encode(replace(snapshot, state=b"\x02" + snapshot.state[1:]))


@pytest.mark.parametrize("part", ["checkpoint", "outbox", "snapshot", "owner", "summary"])
@virtually
async def test_a_newer_format_halts_its_partition_alone_and_is_left_as_it_is(rig, part):
    assert home("chat") != home("embed")
    first = await rig.serve()
    await rig.apply(app())
    await rig.apply(app("embed"))
    await first.stop()
    slot = rig.store.slots[home("chat")]
    match part:
        case "checkpoint" | "outbox":
            setattr(slot, part, newer(None))
        case "snapshot" | "owner":
            slot.snapshots["chat"] = (newer if part == "snapshot" else newer_owner)(slot.snapshots["chat"])
        case "summary":
            slot.summaries["chat"] = newer(None)
    commits = slot.number
    second = await rig.serve()
    await rig.load(3)
    await rig.load(3, "embed")
    [trouble] = second.worker.why_not_ready()
    assert trouble.startswith(f"partition {home('chat')} is halted")
    assert "format 2" in trouble
    await second.stop()
    assert (rig.targets(), rig.targets("embed"), slot.number) == ([], [3], commits)


@pytest.mark.parametrize("part", ["checkpoint", "snapshot", "owner"])
@virtually
async def test_damaged_state_is_rebuilt_from_the_spec(rig, part):
    first = await rig.serve()
    await rig.actuate()
    await rig.apply(app(initial_replicas=2))
    await rig.load(3, seconds=25)
    await first.stop()
    before = len(rig.targets())
    slot = rig.store.slots[home("chat")]
    if part == "checkpoint":
        slot.checkpoint = b"\xc1"
    else:
        snapshot = SNAPSHOT.decode(slot.snapshots["chat"])
        cut = SNAPSHOT.encode(replace(snapshot, state=snapshot.state[:50]))
        slot.snapshots["chat"] = cut if part == "owner" else cut[:20]
    await rig.serve()
    await rig.load(5, seconds=40)
    assert rig.targets()[before - 1 :] == [3, 3, 5]


@virtually
async def test_orders_for_a_damaged_owner_wait_until_it_is_rebuilt(rig):
    first = await rig.serve()
    await rig.apply(app())
    await first.stop()
    rig.store.slots[home("chat")].snapshots["chat"] = b"\xc1"
    await rig.bus.publish([Pin(ts=rig.now(), app="chat", deployment="llm", replicas=7)])
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(max_replicas=5))])
    read = rig.log.offsets

    async def slowly(topic, only=None):
        await asyncio.sleep(0.5)
        return await read(topic, only)

    rig.log.offsets = slowly
    await rig.serve()
    await asyncio.sleep(10)
    assert (rig.rejections(), rig.targets()) == ([], [7])
    assert (await rig.bus.specs())["chat"].app.deployments["llm"].max_replicas == 5


@virtually
async def test_an_outage_is_logged_once_and_not_for_each_partition(rig):
    await rig.serve()
    with capture_logs() as logs:
        rig.store.down = True
        await asyncio.sleep(45)
        rig.store.down = False
        await asyncio.sleep(5)
    assert [line["event"] for line in logs] == ["retrying", "retrying", "the retry succeeded"]


@virtually
async def test_a_broker_that_dies_with_a_tick_unread_asks_for_no_restart(rig):
    running = await rig.serve()
    await rig.apply(app(initial_replicas=1))
    await rig.load(3)
    send = rig.log.send

    async def last_words(records):
        rig.log.send, rig.log.down = send, ["events"]

    rig.log.send = last_words
    await asyncio.sleep(600)
    assert (running.worker.why_not_ready(), running.worker.why_not_alive()) == (
        ["Kafka at kafka:9092: no answer in time"],
        [],
    )


@virtually
async def test_an_outbox_too_large_for_one_call_gets_through_a_slow_link(rig):
    send = rig.log.send

    async def slowly(records):
        await send(records[:20])
        if records[20:]:
            raise Unreachable("no answer in time", server="Kafka at kafka:9092")

    rig.log.send = slowly
    await rig.serve()
    await rig.apply(app(control="replicas", initial_replicas=50, template={"args": "x" * 100_000}))
    await asyncio.sleep(3)
    assert [each.ordinal for each in rig.commands("replica.start")] == list(range(50))


@virtually
async def test_a_specs_topic_that_is_made_anew_while_it_is_read_ends_no_worker(rig):
    read, failures = rig.log.offsets, [OffsetLost(0)]

    async def offsets(topic, only=None):
        if topic == rig.bus.topics.specs and failures:
            raise failures.pop()
        return await read(topic, only)

    rig.log.offsets = offsets
    running = await rig.serve()
    await asyncio.sleep(1)
    assert (failures, running.task.done(), running.worker.why_not_ready()) == ([], False, [])


@virtually
async def test_an_events_topic_that_was_made_anew_with_too_few_partitions_is_refused(rig):
    del rig.log.topics[rig.bus.topics.events]
    with pytest.raises(
        Refused, match=r"spread over 3 partitions, and setpoint.events has only 2; run .* --partitions 3"
    ):
        await Bus.open(rig.log, rig.bus.topics, rig.bus.keyring, rig.bus.clock, 2)


@virtually
async def test_a_broker_whose_clock_is_set_back_is_named_until_it_has_caught_up(rig):
    running = await rig.serve()
    await rig.apply(app(initial_replicas=1))
    await rig.load(3)
    append = rig.log._append
    rig.log._append = lambda record, now_ms: append(record, now_ms - 300_000)
    await rig.load(5, seconds=100)
    [trouble] = running.worker.why_not_ready()
    assert trouble.startswith(f"partition {home('chat')} waits for the broker's clock, which is 3m")
    await rig.load(5, seconds=210)
    assert (running.worker.why_not_ready(), rig.targets()) == ([], [1, 3, 5])


@pytest.mark.parametrize(("last", "mended"), [(b'{"owner": "chat", "ts": 1e10, "app": "newer"}', False), (b"{", True)])
@virtually
async def test_a_spec_is_written_again_after_garbage_but_not_after_one_of_a_later_release(rig, last, mended):
    await rig.serve()
    await rig.apply(app())
    await rig.log.send([Outgoing(rig.bus.topics.specs, b"chat", last)])
    await rig.bus.repair_specs()
    first, *_, final = rig.records("specs")
    assert final.value == (first.value if mended else last)


@pytest.mark.parametrize("neighbour", [False, True])
@virtually
async def test_an_old_apply_that_is_forwarded_again_revives_no_owner(rig, neighbour):
    first = await rig.serve()
    if neighbour:
        await rig.apply(app("embed"))
    await rig.log.send([replace(rig.bus.address(Apply(ts=rig.now(), spec=app())), partition=home("embed"))])
    await asyncio.sleep(1)
    await rig.submit(Delete, app="chat")
    await first.stop()
    await asyncio.sleep(2 * 3600)
    flush(rig)
    rig.log._groups.clear()
    await rig.serve()
    await asyncio.sleep(2)
    assert await rig.status() is None
