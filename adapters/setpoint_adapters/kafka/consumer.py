"""Reading from Kafka, alone or in a group."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, ConsumerRecord, TopicPartition, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from setpoint_adapters.kafka.brokers import CALL_TIMEOUT_S, REQUEST_TIMEOUT_S, Brokers
from setpoint_adapters.kafka.internals import ConsumerClient
from setpoint_schemas.ports import Batches, Member, OffsetLost

MAX_POLL_RECORDS = 2000
MAX_FETCH_BYTES = 8 * 1024 * 1024
FETCH_WAIT_MS = 100  # A `seek` takes effect only when the fetch that is in flight has returned.
POLL_GRACE_S = 0.05
BUSY_RECORDS_PER_S = 500
GATHER_MS, GATHER_BYTES = 10, 256 * 1024
HURRIED_GATHER_MS = 2  # Not zero, or a stream of urgent events would spend a whole core on fetching.
HURRY_S = 0.03  # About the time from reading an urgent event until its tick is in the log.
YIELD_S = 0.002

_Fetched = dict[TopicPartition, list[ConsumerRecord]]

_LOST_MEMBERSHIP = (errors.CommitFailedError, errors.RebalanceInProgressError, errors.IllegalStateError)


def _sticky_assignor() -> type:
    """An assignor that leaves each member its partitions. It remembers them in its class, so each member needs one.

    It takes the name of the round-robin assignor, which workers of the first release use, so that both can share a
    group. Offering two assignors would not do: aiokafka then joins once for each, and every join starts a rebalance.
    """
    return type("Sticky", (StickyPartitionAssignor,), {"name": RoundRobinPartitionAssignor.name})


class KafkaReader:
    """The `Reader` port: reads chosen partitions, in no group."""

    def __init__(self, brokers: Brokers, topic: str, **options: Any) -> None:
        self._brokers = brokers
        self._topic = topic
        self._next: dict[int, int] = {}  # For each partition held: the offset after the last record handed out.
        self._quiet_since: float | None = None
        self._counted, self._counting_since = 0, time.monotonic()
        self._busy, self._hurry_until = False, 0.0
        self._client = ConsumerClient(
            **brokers.options(
                enable_auto_commit=False,
                auto_offset_reset="none",  # Otherwise a lost offset is skipped in silence.
                isolation_level="read_uncommitted",  # Otherwise anybody's open transaction would hold up the ticks.
                max_poll_records=MAX_POLL_RECORDS,
                fetch_max_bytes=MAX_FETCH_BYTES,
                fetch_max_wait_ms=FETCH_WAIT_MS,
                **options,
            )
        )

    async def start(self) -> None:
        await self._brokers.start(self._client.start, self._client.stop)

    async def stop(self) -> None:
        await self._client.abort()

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._client.assign([self._topic_partition(partition) for partition in offsets])
        self._next = dict(offsets)
        self._seek_to_next()

    async def poll(self, timeout_s: float) -> Batches:
        await asyncio.sleep(0)  # With records in its buffer, `getmany` never yields.
        if cause := self._restart_ended_task():
            raise self._brokers.failure(cause)
        try:
            async with asyncio.timeout(timeout_s + POLL_GRACE_S):  # A rebalance makes `getmany` overrun.
                fetched = await self._fetch(timeout_s)
        except TimeoutError:
            fetched = {}
        except errors.OffsetOutOfRangeError as error:
            [lost] = error.args[0]
            self.pause(lost.partition)
            raise OffsetLost(lost.partition) from None
        except errors.KafkaError as error:
            self._seek_to_next()  # `getmany` has dropped the records of other partitions, but moved their positions.
            raise self._brokers.failure(error) from None
        batches = {key.partition: records for key, records in fetched.items() if key.partition in self._next}
        for partition, records in batches.items():
            self._next[partition] = records[-1].offset + 1
        self._adapt_fetch_size(sum(map(len, batches.values())))
        if batches:
            self._quiet_since = None
        else:
            self._check_broker_answers()
        return batches

    async def position(self, partition: int) -> int:
        return await self._client.position(self._topic_partition(partition)) if partition in self._next else 0

    def pause(self, partition: int) -> None:
        if partition in self._next:
            self._client.pause(self._topic_partition(partition))

    async def _fetch(self, timeout_s: float) -> _Fetched:
        fetched: _Fetched = await self._client.getmany(timeout_ms=timeout_s * 1000)
        return fetched

    def _restart_ended_task(self) -> Exception | None:
        return self._client.restart_fetcher()

    def _adapt_fetch_size(self, records: int) -> None:
        """On a busy topic, have the broker gather records: a fetch costs as much as a hundred of them."""
        self._counted += records
        if (elapsed_s := time.monotonic() - self._counting_since) >= 1:
            self._busy = self._counted >= BUSY_RECORDS_PER_S * elapsed_s
            self._counted, self._counting_since = 0, time.monotonic()
        gather_ms = HURRIED_GATHER_MS if time.monotonic() < self._hurry_until else GATHER_MS
        self._client.set_fetch_thresholds(*((GATHER_BYTES, gather_ms) if self._busy else (1, FETCH_WAIT_MS)))

    def _check_broker_answers(self) -> None:
        """Raise if no fetch has been answered lately. To `getmany`, a lost broker is a quiet topic."""
        now = time.time()
        since = self._quiet_since = self._quiet_since or now
        if now - since > CALL_TIMEOUT_S:
            fetching = set(map(self._topic_partition, self._next)) - self._client.paused()
            if fetching and all((self._client.last_poll_timestamp(each) or 0) / 1000 < since for each in fetching):
                raise self._brokers.failure(TimeoutError())
            self._quiet_since = now

    def _seek_to_next(self) -> None:
        for partition, offset in self._next.items():
            self._client.seek(self._topic_partition(partition), offset)

    def _topic_partition(self, partition: int) -> TopicPartition:
        return TopicPartition(self._topic, partition)


class KafkaConsumer(KafkaReader, ConsumerRebalanceListener):  # type: ignore[misc]
    """The `Consumer` port: reads the partitions that its group assigns."""

    def __init__(self, brokers: Brokers, topic: str, group: str, member: Member, session_timeout_s: float) -> None:
        super().__init__(
            brokers,
            topic,
            group_id=group,
            partition_assignment_strategy=(_sticky_assignor(),),
            session_timeout_ms=int(session_timeout_s * 1000),
            heartbeat_interval_ms=int(min(session_timeout_s / 4, 1) * 1000),  # A heartbeat brings news of a rebalance.
            request_timeout_ms=int((session_timeout_s + REQUEST_TIMEOUT_S) * 1000),  # A join waits for a whole session.
        )
        self._member = member
        self._member_error: Exception | None = None
        self._joining = True
        self._in_backlog = False  # Whether the last poll was full.

    def subscribe(self) -> None:
        self._client.subscribe([self._topic], listener=self)

    async def rejoin(self) -> None:
        if not self._joining:
            self._joining = True
            self._next = {}
            self._client.request_rejoin()

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._joining = True
        try:
            await self._member.revoked()
        except Exception as error:  # aiokafka would log it and carry on.
            self._member_error = error
        self._next = {}

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._joining = False
        self._client.pause(*assigned)
        self._next = {key.partition: 0 for key in assigned}
        self._seek_to_next()  # A partition with no position at all makes `getmany` raise, even while it is paused.
        try:
            self._member.assigned(sorted(self._next))
        except Exception as error:
            self._member_error = error

    async def poll(self, timeout_s: float) -> Batches:
        if self._member_error:
            raise self._member_error
        return await super().poll(timeout_s)

    def seek(self, partition: int, offset: int) -> None:
        if partition in self._next:
            self._next[partition], self._quiet_since = offset, None
            self._client.seek(self._topic_partition(partition), offset)
            self._client.resume(self._topic_partition(partition))

    def hurry(self) -> None:
        self._hurry_until = time.monotonic() + HURRY_S
        self._adapt_fetch_size(0)

    def highwater(self, partition: int) -> int | None:
        return self._client.highwater(self._topic_partition(partition)) if partition in self._next else None

    async def committed(self, partition: int) -> int | None:
        async with self._brokers.call():
            offset: int | None = await self._client.committed(self._topic_partition(partition))
        return offset

    async def commit(self, offsets: Mapping[int, int]) -> None:
        if held := {self._topic_partition(each): offset for each, offset in offsets.items() if each in self._next}:
            async with self._brokers.call():
                with suppress(*_LOST_MEMBERSHIP):
                    await self._client.commit(held)

    async def _fetch(self, timeout_s: float) -> _Fetched:
        """Keeps one partition's backlog, as after a takeover, from holding up the partitions that have none."""
        if self._in_backlog:
            self._in_backlog = False
            await asyncio.sleep(YIELD_S)  # A write or a commit needs many turns of the event loop, and would get one.
            current = [self._topic_partition(each) for each in self._next if self._is_current(each)]
            if current and (fetched := await self._client.getmany(*current)):
                return dict(fetched)
        fetched = await super()._fetch(timeout_s)
        self._in_backlog = sum(map(len, fetched.values())) >= MAX_POLL_RECORDS
        return fetched

    def _is_current(self, partition: int) -> bool:
        return (self.highwater(partition) or 0) - self._next[partition] < MAX_POLL_RECORDS

    def _restart_ended_task(self) -> Exception | None:
        return super()._restart_ended_task() or self._client.restart_coordinator()
