"""Workers that die, stop or linger."""

import asyncio
import copy

import pytest
from msgspec.structs import replace

from setpoint.storage.formats import CHECKPOINT
from setpoint.worker import checkpointer
from setpoint.worker.worker import Worker
from setpoint_schemas.events import Delete
from setpoint_schemas.ports import Outgoing
from setpoint_schemas.topics import Topics
from support.rig import PROMPT, app, home, virtually

NEIGHBOUR = next(name for name in (f"app{number}" for number in range(99)) if home(name) == home("chat"))


@pytest.fixture
def stale_snapshots(monkeypatch):
    """As in a large fleet: only an owner that sends something is saved, so a successor has much to read again."""
    monkeypatch.setattr(checkpointer.Checkpointer, "queue_oldest", lambda _: None)


def checkpoint(rig, owner="chat"):
    return CHECKPOINT.decode(rig.store.slots[home(owner)].checkpoint)


@pytest.mark.usefixtures("stale_snapshots")
@virtually
async def test_a_crash_between_checkpoints_moves_no_delay(rig):
    first = await rig.serve()
    await rig.apply(app(initial_replicas=1, policy=PROMPT | {"upscale_delay_s": 20}))
    rose_at = rig.now()
    await rig.load(7, seconds=10)
    await first.kill()
    assert checkpoint(rig).resume.offset < checkpoint(rig).processed - 10
    await rig.serve()
    await rig.load(7, seconds=15)
    assert rig.targets() == [1, 7]
    assert rig.commands()[-1].ts - rose_at == pytest.approx(20, abs=1.5)
    assert await rig.replayed() == rig.commands()


@pytest.mark.usefixtures("stale_snapshots")
@virtually
async def test_reading_again_revives_no_owner_and_repeats_nothing(rig):
    first = await rig.serve()
    await rig.apply(app(NEIGHBOUR))
    await rig.load(3, NEIGHBOUR, seconds=4)
    await rig.apply(app(initial_replicas=2))
    elsewhere = replace(rig.bus.address(rig.metric(1, "embed")), partition=home("chat"))
    await rig.log.send([elsewhere, Outgoing(rig.bus.topics.events, b"chat", b"{oops")])
    await rig.submit(Delete, app="chat")
    await asyncio.sleep(1)
    await first.kill()
    assert checkpoint(rig).resume.offset < checkpoint(rig).processed - 5
    await rig.serve()
    await rig.load(9, seconds=5)
    assert await rig.status("chat") is None
    assert rig.targets() == [2]
    assert len(rig.rejections()) == 1
    assert sum(record.value == elsewhere.value for record in rig.records("events")) == 2


@virtually
async def test_a_successor_publishes_what_was_committed_but_not_sent(rig):
    first = await rig.serve()
    await rig.apply(app())
    rig.log.down = ["commands"]
    await rig.load(4)
    await first.kill()
    assert rig.targets() == []
    rig.log.down = []
    await rig.serve()
    assert rig.targets() == [4]


@virtually
async def test_a_backlog_gives_one_decision_and_not_one_for_each_old_metric(rig):
    first = await rig.serve()
    await rig.apply(app(initial_replicas=1))
    await first.kill()
    for ongoing in 30, 2, 40, 6:
        await rig.load(ongoing)
    await rig.serve()
    await rig.load(6)
    assert rig.targets() == [1, 6]


@pytest.mark.usefixtures("stale_snapshots")
@virtually
async def test_a_clean_stop_leaves_nothing_to_read_again(rig):
    first = await rig.serve()
    await rig.apply(app())
    await rig.load(3, seconds=5)
    await first.stop()
    assert checkpoint(rig).resume.offset == checkpoint(rig).processed == rig.partitions("events")[home("chat")].end


@virtually
async def test_a_stop_does_not_wait_for_a_store_that_is_down(rig):
    first = await rig.serve()
    await rig.apply(app())
    rig.store.down, asked_at = True, rig.now()
    await first.stop()
    assert rig.now() - asked_at < 10


@virtually
async def test_workers_share_the_partitions_and_hand_them_over(rig):
    first = await rig.serve()
    await rig.apply(app())
    await rig.load(2)
    second = await rig.serve()
    await rig.load(3)
    assert sorted(len(each.worker.runners) for each in (first, second)) == [1, 2]
    await first.stop()
    await rig.load(4)
    assert sorted(second.worker.runners) == [0, 1, 2]
    assert rig.targets() == [2, 3, 4]


@virtually
async def test_a_worker_is_not_ready_before_it_joins_or_in_a_rebalance_that_does_not_end(rig):
    waiting = ["it is waiting to join the group setpoint.workers"]
    assert Worker(rig.bus, rig.store).why_not_ready() == waiting
    worker = (await rig.serve()).worker
    await worker.revoked()
    assert worker.why_not_ready() == []
    await asyncio.sleep(31)
    assert worker.why_not_ready() == waiting
    await rig.serve()
    assert worker.why_not_ready() == []


class OtherGroup(Topics, frozen=True):
    workers = "a group that has lost its place"


@virtually
async def test_two_workers_that_both_claim_a_partition_never_disagree(rig):
    await rig.serve()
    await rig.apply(app())
    zombie = await rig.serve(replace(rig.bus, topics=OtherGroup()))
    for ongoing in range(2, 12):
        await rig.load(ongoing, seconds=3)
    await zombie.kill()
    await rig.load(12, seconds=8)
    commands = list({record.value: None for record in rig.records("commands")})
    assert len(commands) == len({command.id for command in rig.commands()})
    assert (
        sorted({each.id: each for each in rig.commands()}.values(), key=lambda each: each.seq) == await rig.replayed()
    )
    assert rig.targets()[-1] == 12


@virtually
async def test_an_old_spec_that_arrives_late_is_not_left_for_compaction_to_keep(rig):
    await rig.serve()
    old = await rig.apply(app(max_replicas=5))
    await asyncio.sleep(1)
    new = await rig.apply(app(max_replicas=9))
    await rig.log.send([rig.bus.spec_record(old)])
    await asyncio.sleep(600)
    assert rig.records("specs")[-1].value == rig.bus.spec_record(new).value


@virtually
async def test_commits_lost_in_a_fail_over_are_made_again_to_the_byte(rig):
    await rig.serve()
    await rig.apply(app())
    await rig.load(2)
    replica = copy.deepcopy(rig.store.slots)
    await rig.load(5)
    rig.store.slots = replica
    await rig.load(5, seconds=5)
    _, lost, repeat = rig.records("commands")
    assert repeat.value == lost.value
    await rig.load(6)
    assert rig.targets() == [2, 5, 5, 6]


@virtually
async def test_a_tick_that_never_arrives_is_written_again(rig, monkeypatch):
    await rig.serve()
    await rig.apply(app())
    send = rig.log.send

    async def lose_ticks(records):
        await send([record for record in records if b'"tick"' not in record.value])

    with monkeypatch.context() as patch:
        patch.setattr(rig.log, "send", lose_ticks)
        await rig.load(4)
    assert rig.targets() == []
    await rig.load(4, seconds=5)
    assert rig.targets() == [4]


@virtually
async def test_a_worker_whose_ticks_never_come_back_asks_for_a_restart(rig, monkeypatch):
    running = await rig.serve()
    await rig.apply(app())
    await rig.load(1)
    monkeypatch.setattr(rig.log, "send", lambda records: asyncio.sleep(0))
    await asyncio.sleep(100)
    assert running.worker.why_not_alive() == []
    await asyncio.sleep(30)
    assert f"partition {home('chat')} has read none of its ticks" in running.worker.why_not_alive()[0]
