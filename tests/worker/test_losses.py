"""Servers that go away or forget, and state that cannot be read."""

import asyncio

import msgspec
import pytest
from msgspec.structs import replace

from setpoint.worker.formats import SNAPSHOT
from setpoint_schemas.events import Apply, Delete, InstanceStatus, Pin
from support.rig import POOL, PROMPT, app, home, virtually

MANAGED = {"control": "replicas", "pool": "gpu", "resources": {"gpu": 1}}
DISRUPTIVE = {"replica.start", "replica.stop", "instance.launch", "instance.drain", "instance.terminate"}


def flush(rig):
    rig.store.slots.clear()


def expire(rig):
    for segment in rig.segments("events"):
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
    await rig.order(Pin, app="chat", deployment="llm", replicas=7)
    await rig.order(Delete, app="embed")
    flush(rig)
    await rig.load(1, seconds=5)
    assert (await rig.status()).deployments["llm"].goal.target == 7
    assert await rig.status("embed") is None


@pytest.mark.parametrize("group_remembers", [True, False])
@virtually
async def test_an_order_that_no_worker_had_answered_outlasts_a_flush(rig, group_remembers):
    first = await rig.serve()
    await rig.apply(app())
    await rig.order(Pin, app="chat", deployment="llm", replicas=7)
    await rig.order(Delete, app="chat")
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
        rig.order(Pin, app="chat", deployment="llm", replicas=2) if later == "pin" else rig.order(Delete, app="chat")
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
    assert running.worker.unready() == ["Kafka at kafka:9092: no answer in time"]
    assert running.worker.unhealthy() == []
    rig.log.down = []
    await asyncio.sleep(10)
    buffered = {"cloud_id": "i-1", "node_type": "a10", "status": "running", "request_id": launch.request_id}
    await rig.bus.publish([InstanceStatus(ts=launch.ts + 20, pool="gpu", **buffered)])
    await asyncio.sleep(60)
    assert rig.commands("instance.launch") == [launch]
    assert (await rig.status("gpu")).states == {"running": 1}
    assert running.worker.unready() == []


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
    assert running.worker.unready() == ["Redis at redis:6379: no answer in time"]
    await rig.load(9)
    rig.store.down = False
    await rig.load(9, seconds=5)
    assert rig.targets() == [1, 6]
    assert running.worker.unready() == []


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
    [trouble] = second.worker.unready()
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
