"""The logs in memory, in SQLite and in Kafka, held to the same behaviour."""

import asyncio
import time
from contextlib import AsyncExitStack, aclosing

import pytest

from setpoint_adapters.clock import SystemClock
from setpoint_adapters.memory import MemoryLog
from setpoint_adapters.settings import Settings
from setpoint_adapters.sqlite import Database, SqliteLog
from setpoint_adapters.wiring import open_log
from setpoint_schemas import Refused
from setpoint_schemas.ports import OffsetLost, Outgoing, Topic
from support.logs import Listener, poll_until, take


@pytest.fixture(params=["memory", "sqlite", "kafka"])
def server(request):
    return request.getfixturevalue("kafka") if request.param == "kafka" else request.param


@pytest.fixture
async def log(server, tmp_path):
    if server == "memory":
        yield MemoryLog(SystemClock())
    elif server == "sqlite":
        Database.create(tmp_path, "setpoint")
        async with aclosing(SqliteLog(tmp_path, "setpoint", SystemClock())) as log:
            yield log
    else:
        async with open_log(Settings(kafka=server.address)) as log:
            yield log


@pytest.fixture
async def topic(log, prefix):
    await log.create([Topic(name=prefix, partitions=2, append_time=True)])
    return prefix


def numbered(topic, numbers, partition=0):
    return [Outgoing(topic, None, b"%d" % number, partition=partition) for number in numbers]


def numbers(records):
    return [int(record.value) for record in records]


async def test_a_missing_topic_has_no_offsets(log, prefix):
    assert await log.offsets(prefix) == {}


async def test_creating_a_topic_again_leaves_it_as_it_is(log, topic):
    await log.send(numbered(topic, range(3)))
    await log.create([Topic(name=topic, partitions=5, append_time=True)])
    assert await log.offsets(topic) == {0: range(3), 1: range(0)}


@pytest.mark.parametrize("wanted", [{"append_time": True}, {"compacted": True}])
async def test_a_topic_of_the_wrong_kind_is_refused(log, prefix, wanted):
    await log.create([Topic(name=prefix, partitions=1)])
    with pytest.raises(Refused, match=prefix):
        await log.create([Topic(name=prefix, partitions=1, **wanted)])


async def test_a_record_comes_back_whole(log, topic):
    await log.send([Outgoing(topic, b"key", b"value", [("name", b"text")], 1)])
    async with log.read(topic, {1: 0}) as reader:
        [record] = await take(reader, 1)
        assert await reader.position(1) == 1
    assert (record.partition, record.offset, record.key, record.value) == (1, 0, b"key", b"value")
    assert list(record.headers) == [("name", b"text")]
    assert record.timestamp / 1000 == pytest.approx(time.time(), abs=120)


async def test_keys_hash_as_in_the_java_client(log, prefix):
    await log.create([Topic(name=prefix, partitions=7)])
    await log.send([Outgoing(prefix, key, b"") for key in (b"21", b"foobar", b"abc")])
    async with log.read(prefix, dict.fromkeys(range(7), 0)) as reader:
        found = {record.key: record.partition for record in await take(reader, 3)}
    java = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    assert found == {key: (hashed & 0x7FFFFFFF) % 7 for key, hashed in java.items()}


async def test_overlapping_sends_keep_their_order_and_polls_are_capped(log, topic):
    await asyncio.gather(*(log.send(numbered(topic, range(start, start + 5000))) for start in range(0, 20_000, 5000)))
    async with log.read(topic, {0: 0}) as reader:
        first = await take(reader, 1)
        assert len(first) < 20_000
        assert numbers(first + await take(reader, 20_000 - len(first))) == list(range(20_000))
        assert await reader.poll(0.01) == {}


async def test_a_poll_yields_even_with_records_in_hand(log, topic):
    await log.send(numbered(topic, range(10_000)))
    async with log.read(topic, {0: 0}) as reader:
        await take(reader, 1)
        ran = []
        asyncio.get_running_loop().call_soon(ran.append, True)
        await reader.poll(1)
        assert ran


async def test_a_record_over_a_mebibyte_is_refused_and_the_next_is_sent(log, topic):
    with pytest.raises(Refused):
        await log.send([Outgoing(topic, None, bytes(1100 * 1024), partition=0)])
    await log.send([Outgoing(topic, None, bytes(950 * 1024), partition=0)])
    assert (await log.offsets(topic))[0] == range(1)


async def test_an_assigned_partition_is_paused_until_its_seek(log, topic):
    await log.send(numbered(topic, range(5)) + numbered(topic, range(5), partition=1))
    member = Listener()
    async with log.join(topic, topic, member) as consumer:
        assert await poll_until(lambda: member.held == {0, 1}, consumer) == []
        assert await consumer.poll(0.2) == {}
        consumer.seek(1, 2)
        consumer.seek(9, 0)
        assert [(each.partition, each.offset) for each in await take(consumer, 3)] == [(1, 2), (1, 3), (1, 4)]
        assert (consumer.highwater(1), consumer.highwater(9)) == (5, None)

        consumer.pause(1)
        await log.send(numbered(topic, [5], partition=1))
        assert await consumer.poll(0.2) == {}
        consumer.seek(1, 4)
        assert numbers(await take(consumer, 2)) == [4, 5]
    assert member.held == {0, 1}


async def test_a_lost_offset_pauses_its_partition_and_no_other(log, topic):
    await log.send(numbered(topic, range(3)) + numbered(topic, range(10, 13), partition=1))
    member, records = Listener(), []
    async with log.join(topic, topic, member) as consumer:
        await poll_until(lambda: member.held, consumer)
        consumer.seek(0, 99)
        consumer.seek(1, 0)
        with pytest.raises(OffsetLost) as lost:
            await poll_until(lambda: False, consumer, into=records)
        assert lost.value.partition == 0
        await poll_until(lambda: len(records) == 3, consumer, into=records)
        assert await consumer.poll(0.2) == {}
        consumer.seek(0, 2)
        assert numbers(records + await take(consumer, 1)) == [10, 11, 12, 2]


async def test_members_share_the_partitions_and_inherit_offsets(log, topic):
    await log.send(numbered(topic, range(5)) + numbered(topic, range(5), partition=1))
    first, second = Listener(), Listener()
    async with AsyncExitStack() as leaving:
        one = await leaving.enter_async_context(log.join(topic, topic, first))
        await poll_until(lambda: first.held == {0, 1}, one)
        assert await one.committed(0) is None
        async with log.join(topic, topic, second) as two:
            await poll_until(lambda: len(first.held) == len(second.held) == 1, one, two)
            [mine], [theirs] = first.held, second.held
            assert mine != theirs
            await one.commit({mine: 3, theirs: 4})
            await leaving.aclose()
            await poll_until(lambda: second.held == {0, 1}, two)
            assert (await two.committed(mine), await two.committed(theirs)) == (3, None)


async def test_rejoining_takes_every_partition_away_and_hands_it_back_paused(log, topic):
    member = Listener()
    async with log.join(topic, topic, member) as consumer:
        await poll_until(lambda: member.held, consumer)
        consumer.seek(0, 0)
        member.calls.clear()
        polling = asyncio.create_task(poll_until(lambda: len(member.calls) == 2, consumer))
        await asyncio.sleep(0)
        await consumer.rejoin()
        await polling
        assert member.calls == ["revoked", "assigned"]
        await log.send(numbered(topic, [7]))
        assert await consumer.poll(0.2) == {}
        consumer.seek(0, 0)
        assert numbers(await take(consumer, 1)) == [7]
