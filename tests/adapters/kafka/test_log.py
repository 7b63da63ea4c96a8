"""What only real Kafka can get wrong."""

import asyncio
import gc
import logging
import os
import signal
from contextlib import AsyncExitStack, contextmanager, suppress

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import CorruptRecordException, KafkaConnectionError

from setpoint_adapters.kafka import admin, brokers, consumer
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_bus, open_log
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Topic, Unreachable
from support.logs import Listener, poll_until, take
from support.servers import Kafka, free_port


@pytest.fixture(scope="module")
def kafka():
    """One of our own, to freeze. Like most, it creates any topic that a client names."""
    with Kafka(settings={"auto.create.topics.enable": "true"}) as server:
        yield server


@pytest.fixture
async def log(kafka):
    async with open_log(Settings(kafka=kafka.address)) as log:
        yield log


@pytest.fixture
async def topic(log, prefix):
    await log.create([Topic(name=prefix, partitions=2)])
    return prefix


@contextmanager
def frozen(kafka):
    """With short deadlines meanwhile, so that the test need not sit them out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(brokers, "CALL_TIMEOUT_S", 0.3)
        patch.setattr(brokers, "STOP_TIMEOUT_S", 0.1)
        patch.setattr(consumer, "CALL_TIMEOUT_S", 0.3)
        os.kill(kafka.processes[0].pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(kafka.processes[0].pid, signal.SIGCONT)


async def test_topics_get_the_brokers_clock_and_compaction_and_the_count_is_pinned(kafka, log, prefix):
    assert await log.offsets(f"{prefix}.events") == {}
    async with open_bus(Settings(kafka=kafka.address, prefix=prefix, partitions=3)) as bus:
        found = await log.admin.describe([bus.topics.events, bus.topics.specs])
    assert found[bus.topics.events].configs["message.timestamp.type"] == "LogAppendTime"
    assert found[bus.topics.specs].configs["cleanup.policy"] == "compact"
    async with open_bus(Settings(kafka=kafka.address, prefix=prefix, partitions=8)) as bus:
        assert bus.partitions == found[bus.topics.events].partitions == 3


async def test_more_replicas_than_brokers_is_refused(kafka, prefix):
    async with open_log(Settings(kafka=kafka.address, replication=3)) as log:
        with pytest.raises(Refused, match="set replication"):
            await log.create([Topic(name=prefix, partitions=1)])


async def test_a_closed_port_is_named():
    address = f"127.0.0.1:{free_port()}"
    async with open_log(Settings(kafka=address)) as log:
        with pytest.raises(Unreachable, match=f"Kafka at {address}: connection refused"):
            await log.offsets("any")


async def test_other_producers_codecs_and_transaction_markers_are_read(kafka, log, topic):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, compression_type=codec) as producer:
            await producer.send_and_wait(topic, codec.encode() * 100, partition=0)
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as producer:
        await producer.begin_transaction()
        await producer.send(topic, b"last", partition=0)
        await producer.commit_transaction()
    async with log.read(topic, {0: 0}) as reader, asyncio.timeout(60):
        assert [each.value for each in await take(reader, 5)] == [codec.encode() * 100 for codec in codecs] + [b"last"]
        while await reader.position(0) < 6:
            assert await reader.poll(0.1) == {}


async def test_a_poll_that_raises_loses_no_record(log, topic, monkeypatch):
    await log.send([Outgoing(topic, None, b"kept", partition=0)])
    async with log.read(topic, {0: 0}) as reader:
        getmany = reader._client.getmany

        async def gather_then_fail(**options):
            if await getmany(**options):
                monkeypatch.undo()
                raise CorruptRecordException("in another partition")
            return {}

        monkeypatch.setattr(reader._client, "getmany", gather_then_fail)
        with pytest.raises(Unreachable, match="in another partition"):
            await take(reader, 1)
        assert [record.value for record in await take(reader, 1)] == [b"kept"]


async def test_giving_up_on_records_that_await_a_retry_prints_no_traceback(log, topic, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("aiokafka"), "propagate", False)  # Its records would keep the batch alive.
    await log.send([Outgoing(topic, None, b"first", partition=0)])
    client = log._producer._client.client

    async def lose_the_broker(*arguments, **options):
        monkeypatch.setattr(client.cluster, "leader_for_partition", lambda partition: -1)
        raise KafkaConnectionError

    monkeypatch.setattr(client, "send", lose_the_broker)
    monkeypatch.setattr(brokers, "CALL_TIMEOUT_S", 1)
    with pytest.raises(Unreachable):
        await log.send([Outgoing(topic, None, b"second", partition=0)])
    monkeypatch.undo()
    await asyncio.sleep(0.01)
    gc.collect()  # An error that nobody has looked at is reported only then.
    assert caplog.get_records("call") == []


async def test_a_members_fault_reaches_the_poll(log, topic):
    member = Listener()
    member.assigned = lambda partitions: 1 / 0
    async with log.join(topic, topic, member) as joined:
        with pytest.raises(ZeroDivisionError):
            await poll_until(lambda: False, joined)


async def test_a_rejoin_costs_the_group_one_rebalance_and_moves_no_partition(log, topic):
    first, second = Listener(), Listener()
    async with log.join(topic, topic, first) as one, log.join(topic, topic, second) as two:
        await poll_until(lambda: len(first.held) == len(second.held) == 1, one, two)
        held, generation, calls = first.held, one._client._coordinator.generation, len(second.calls)
        await one.rejoin()
        await poll_until(lambda: len(second.calls) > calls and first.held and second.held, one, two)
        assert (first.held, one._client._coordinator.generation) == (held, generation + 1)


@pytest.mark.parametrize("ours_leads", [True, False])
async def test_a_member_shares_its_group_with_one_of_the_first_release(kafka, log, topic, ours_leads):
    member = Listener()
    released = AIOKafkaConsumer(topic, bootstrap_servers=kafka.address, group_id=topic, heartbeat_interval_ms=200)
    async with AsyncExitStack() as stack:
        if not ours_leads:
            await stack.enter_async_context(released)
        joined = await stack.enter_async_context(log.join(topic, topic, member))
        if ours_leads:
            await poll_until(lambda: member.held, joined)
            await stack.enter_async_context(released)
        await poll_until(lambda: len(member.held) == len(released.assignment()) == 1, joined)
        assert member.held | {each.partition for each in released.assignment()} == {0, 1}


async def test_a_member_that_rejoins_while_its_coordinator_is_away_gets_partitions_again(log, topic, monkeypatch):
    member, searching, back = Listener(), asyncio.Event(), asyncio.Event()
    async with log.join(topic, topic, member) as joined:
        await poll_until(lambda: member.held, joined)
        client = joined._client._client
        look_up = client.coordinator_lookup

        async def look_up_later(*arguments):
            searching.set()
            await back.wait()
            return await look_up(*arguments)

        monkeypatch.setattr(client, "coordinator_lookup", look_up_later)
        joined._client._coordinator.coordinator_dead()
        await poll_until(searching.is_set, joined)
        await joined.rejoin()
        back.set()
        await poll_until(lambda: member.calls.count("assigned") == 2, joined)


@pytest.mark.parametrize(
    ("part", "step"), [("_coordinator", "_maybe_do_autocommit"), ("_fetcher", "_get_actions_per_node")]
)
async def test_a_member_outlives_a_fault_in_one_of_aiokafkas_own_tasks(log, topic, monkeypatch, part, step):
    member = Listener()

    def fail_once(*arguments):
        monkeypatch.undo()
        raise AssertionError

    async with log.join(topic, topic, member) as joined:
        await poll_until(lambda: member.held, joined)
        monkeypatch.setattr(getattr(joined._client, part), step, fail_once)
        await joined.rejoin()
        with pytest.raises(Unreachable, match="Unexpected error"):
            await poll_until(lambda: False, joined)
        await log.send([Outgoing(topic, None, b"read", partition=0)])
        records = []
        async with asyncio.timeout(90):
            while not records:
                joined.seek(0, 0)  # Again after each rebalance.
                with suppress(Unreachable):
                    records = (await joined.poll(1)).get(0)
        assert records[0].value == b"read"
        assigned = member.calls.count("assigned")
        await joined.rejoin()
        await poll_until(lambda: member.calls.count("assigned") > assigned, joined)


async def test_no_call_hangs_on_a_frozen_broker_and_all_work_afterwards(kafka, log, topic):
    await log.send([Outgoing(topic, None, b"before", partition=0)])
    member = Listener()
    async with log.read(topic, {0: 0}) as reader, AsyncExitStack() as membership:
        await take(reader, 1)
        await poll_until(lambda: member.held, await membership.enter_async_context(log.join(topic, topic, member)))
        with frozen(kafka):
            for call in (
                log.send([Outgoing(topic, None, b"during", partition=1)]),
                log.offsets(topic),
                take(reader, 1),
            ):
                with pytest.raises(Unreachable, match=f"{kafka.address}: no answer in time"):
                    await call
            await membership.aclose()
        await log.send([Outgoing(topic, None, b"after", partition=0)])
        assert [record.value for record in await take(reader, 1)] == [b"after"]
    assert (await log.offsets(topic))[0] == range(2)


async def test_a_busy_topic_is_read_in_batches_and_a_quiet_one_at_once(log, topic, monkeypatch):
    monkeypatch.setattr(consumer, "BUSY_RECORDS_PER_S", 0.001)
    async with log.read(topic, {0: 0}) as reader, asyncio.timeout(120):
        fetcher = reader._client._fetcher
        while fetcher._fetch_min_bytes == 1:
            await log.send([Outgoing(topic, None, b"busy", partition=0)])
            assert [each.value for each in await take(reader, 1)] == [b"busy"]
        assert fetcher._fetch_max_wait_ms == consumer.GATHER_MS
        await log.send([Outgoing(topic, None, b"less than a batch", partition=0)])
        assert [each.value for each in await take(reader, 1)] == [b"less than a batch"]
        while fetcher._fetch_min_bytes > 1:
            assert not await reader.poll(0.1)
        assert fetcher._fetch_max_wait_ms == consumer.FETCH_WAIT_MS


async def test_a_hurry_shortens_the_gathering_for_a_moment(log, topic, monkeypatch):
    monkeypatch.setattr(consumer, "BUSY_RECORDS_PER_S", 0)
    async with log.join(topic, topic, Listener()) as joined, asyncio.timeout(120):
        fetcher = joined._client._fetcher
        while fetcher._fetch_min_bytes == 1:
            await joined.poll(0.1)
        joined.hurry()
        assert fetcher._fetch_max_wait_ms == consumer.HURRIED_GATHER_MS
        while fetcher._fetch_max_wait_ms != consumer.GATHER_MS:
            await joined.poll(0.1)


async def test_a_partitions_backlog_does_not_hold_up_one_that_has_none(log, topic, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_POLL_RECORDS", 10)
    await log.send([Outgoing(topic, None, b"old", partition=0)] * 1000)
    async with log.join(topic, topic, member := Listener()) as joined, asyncio.timeout(120):
        while "assigned" not in member.calls:
            await joined.poll(0.1)
        joined.seek(0, 0)
        joined.seek(1, 0)
        backlog = list(await take(joined, 10))
        await log.send([Outgoing(topic, None, b"new", partition=1)])
        while 1 not in (batches := await joined.poll(0.1)):
            backlog += batches.get(0, [])
            await asyncio.sleep(0.05)
        assert len(backlog) < 1000
        backlog += await take(joined, 1000 - len(backlog))
        assert [record.offset for record in backlog] == list(range(1000))


@pytest.mark.parametrize("error", [asyncio.CancelledError, KeyError])
async def test_what_ended_a_discarded_client_does_not_end_its_caller(error):
    async def stop():
        raise error

    assert await asyncio.gather(brokers.stop_quietly(stop()), return_exceptions=True) == [None]


async def test_a_setting_that_the_broker_refuses_is_left_to_it_unless_it_is_needed(log, prefix, monkeypatch):
    monkeypatch.setattr(admin, "MIN_IN_SYNC", 0)
    monkeypatch.setattr(admin, "SEGMENT_MS", -1)
    await log.create([Topic(name=prefix, partitions=1, compacted=True)])
    configs = (await log.admin.describe([prefix]))[prefix].configs
    assert (configs["cleanup.policy"], configs["min.compaction.lag.ms"]) == ("compact", "3600000")
    monkeypatch.setattr(admin, "COMPACT_AFTER_MS", -1)
    with pytest.raises(Refused, match=r"refused to create .*min\.compaction\.lag\.ms.*create it by hand"):
        await log.create([Topic(name=f"{prefix}.other", partitions=1, compacted=True)])


async def test_a_transaction_holds_nothing_up_and_is_read_even_if_aborted(kafka, log, topic):
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"theirs", partition=0)
        await log.send([Outgoing(topic=topic, partition=0, key=b"key", value=b"ours")])
        async with log.read(topic, {0: 0}) as reader:
            assert [record.value for record in await take(reader, 2)] == [b"theirs", b"ours"]
        await producer.abort_transaction()
    async with log.read(topic, {0: 0}) as reader:
        assert [record.value for record in await take(reader, 2)] == [b"theirs", b"ours"]


async def test_a_dead_broker_is_reported_at_every_poll_and_a_reader_still_stops(kafka, log, topic, monkeypatch):
    """It comes last, since it leaves the broker dead."""
    await log.send([Outgoing(topic, None, b"before", partition=0)])
    async with log.read(topic, {0: 0}) as reader:
        await take(reader, 1)
        kafka.kill()
        monkeypatch.setattr(consumer, "CALL_TIMEOUT_S", 0.5)
        with pytest.raises(Unreachable):
            await take(reader, 1)
        with pytest.raises(Unreachable):
            await reader.poll(0.1)
