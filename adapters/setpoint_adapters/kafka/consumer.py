"""Reading from Kafka, alone or in a group."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from setpoint_adapters.kafka.brokers import CALL_TIMEOUT_S, REQUEST_TIMEOUT_S, Brokers, stopped
from setpoint_schemas.ports import Batches, Member, OffsetLost

MAX_POLL_RECORDS = 2000
MAX_FETCH_BYTES = 8 * 1024 * 1024
FETCH_WAIT_MS = 100  # A `seek` takes effect only when the fetch that is in flight has returned.
POLL_GRACE_S = 0.05
BUSY_RECORDS_PER_S = 500
GATHER_MS, GATHER_BYTES = 10, 256 * 1024

_LOST_MEMBERSHIP = (errors.CommitFailedError, errors.RebalanceInProgressError, errors.IllegalStateError)


class KafkaReader:
    def __init__(self, brokers: Brokers, topic: str, **options: Any) -> None:
        self._brokers = brokers
        self._topic = topic
        self._next: dict[int, int] = {}  # For each partition held: the offset after the last record handed out.
        self._quiet_since: float | None = None
        self._counted, self._counting_since = 0, time.monotonic()
        self._client = AIOKafkaConsumer(
            **brokers.options(
                enable_auto_commit=False,
                auto_offset_reset="none",  # Otherwise a lost offset is skipped in silence.
                max_poll_records=MAX_POLL_RECORDS,
                fetch_max_bytes=MAX_FETCH_BYTES,
                fetch_max_wait_ms=FETCH_WAIT_MS,
                **options,
            )
        )

    async def start(self) -> None:
        await self._brokers.start(self._client.start, self._client.stop)

    async def stop(self) -> None:
        await stopped(self._client.stop())
        # If that timed out, its tasks and connections are still there.
        await stopped(self._client._fetcher.close())
        await stopped(self._client._client.close())

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._client.assign([self._named(partition) for partition in offsets])
        self._next = dict(offsets)
        self._rewind()

    async def poll(self, timeout_s: float) -> Batches:
        await asyncio.sleep(0)  # With records in its buffer, `getmany` never yields.
        self._revive()
        try:
            async with asyncio.timeout(timeout_s + POLL_GRACE_S):  # In a rebalance it overruns its own time-out.
                fetched = await self._client.getmany(timeout_ms=timeout_s * 1000)
        except TimeoutError:
            fetched = {}
        except errors.OffsetOutOfRangeError as error:
            [lost] = error.args[0]
            self.pause(lost.partition)
            raise OffsetLost(lost.partition) from None
        except errors.KafkaError as error:
            self._rewind()  # What it had gathered from other partitions is gone, and their positions have moved.
            raise self._brokers.failure(error) from None
        batches = {named.partition: records for named, records in fetched.items() if named.partition in self._next}
        for partition, records in batches.items():
            self._next[partition] = records[-1].offset + 1
        self._pace(sum(map(len, batches.values())))
        if batches:
            self._quiet_since = None
        else:
            self._check_quiet()
        return batches

    async def position(self, partition: int) -> int:
        return await self._client.position(self._named(partition)) if partition in self._next else 0

    def pause(self, partition: int) -> None:
        if partition in self._next:
            self._client.pause(self._named(partition))

    def _revive(self) -> None:
        """An unexpected error ends one of aiokafka's background tasks for good, and the client would never recover."""
        fetcher = self._client._fetcher
        if (ended := fetcher._fetch_task).done():
            fetcher._pending_tasks -= {task for task in fetcher._pending_tasks if task.done()}
            fetcher._fetch_task = asyncio.create_task(fetcher._fetch_requests_routine())
            raise self._brokers.failure(_cause_of(ended))

    def _pace(self, records: int) -> None:
        """A fetch costs as much as a hundred records, so on a busy topic the broker gathers some before it answers."""
        self._counted += records
        if (elapsed_s := time.monotonic() - self._counting_since) >= 1:
            busy = self._counted >= BUSY_RECORDS_PER_S * elapsed_s
            fetcher = self._client._fetcher
            fetcher._fetch_max_wait_ms = GATHER_MS if busy else FETCH_WAIT_MS
            fetcher._fetch_min_bytes = GATHER_BYTES if busy else 1
            self._counted, self._counting_since = 0, time.monotonic()

    def _check_quiet(self) -> None:
        """To `getmany`, a broker that has gone looks like a quiet topic."""
        now = time.time()
        since = self._quiet_since = self._quiet_since or now
        if now - since > CALL_TIMEOUT_S:
            fetching = set(map(self._named, self._next)) - self._client.paused()
            if fetching and all((self._client.last_poll_timestamp(each) or 0) / 1000 < since for each in fetching):
                raise self._brokers.failure(TimeoutError())
            self._quiet_since = now

    def _rewind(self) -> None:
        for partition, offset in self._next.items():
            self._client.seek(self._named(partition), offset)

    def _named(self, partition: int) -> TopicPartition:
        return TopicPartition(self._topic, partition)


class KafkaConsumer(KafkaReader, ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, brokers: Brokers, topic: str, group: str, member: Member, session_timeout_s: float) -> None:
        super().__init__(
            brokers,
            topic,
            group_id=group,
            session_timeout_ms=int(session_timeout_s * 1000),
            heartbeat_interval_ms=int(min(session_timeout_s / 4, 1) * 1000),  # A heartbeat brings news of a rebalance.
            request_timeout_ms=int((session_timeout_s + REQUEST_TIMEOUT_S) * 1000),  # A join waits for a whole session.
        )
        self._member = member
        self._member_fault: Exception | None = None
        self._joining = True

    def subscribe(self) -> None:
        self._client.subscribe([self._topic], listener=self)

    async def rejoin(self) -> None:
        if not self._joining:
            self._joining = True
            self._next = {}
            self._client._coordinator.request_rejoin()  # To subscribe anew while a broker is down would end its task.

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._joining = True
        try:
            await self._member.revoked()
        except Exception as fault:  # aiokafka would log it and carry on.
            self._member_fault = fault
        self._next = {}

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._joining = False
        self._client.pause(*assigned)
        self._next = {named.partition: 0 for named in assigned}
        self._rewind()  # A partition with no position at all makes `getmany` raise, even while it is paused.
        try:
            self._member.assigned(sorted(self._next))
        except Exception as fault:
            self._member_fault = fault

    async def poll(self, timeout_s: float) -> Batches:
        if self._member_fault:
            raise self._member_fault
        return await super().poll(timeout_s)

    def seek(self, partition: int, offset: int) -> None:
        if partition in self._next:
            self._next[partition], self._quiet_since = offset, None
            self._client.seek(self._named(partition), offset)
            self._client.resume(self._named(partition))

    def highwater(self, partition: int) -> int | None:
        return self._client.highwater(self._named(partition)) if partition in self._next else None

    async def committed(self, partition: int) -> int | None:
        async with self._brokers.call():
            offset: int | None = await self._client.committed(self._named(partition))
        return offset

    async def commit(self, offsets: Mapping[int, int]) -> None:
        if held := {self._named(each): offset for each, offset in offsets.items() if each in self._next}:
            async with self._brokers.call():
                with suppress(*_LOST_MEMBERSHIP):
                    await self._client.commit(held)

    def _revive(self) -> None:
        super()._revive()
        coordinator = self._client._coordinator
        if (ended := coordinator._coordination_task).done():
            coordinator.request_rejoin()
            coordinator._coordination_task = asyncio.create_task(coordinator._coordination_routine())
            raise self._brokers.failure(_cause_of(ended))


def _cause_of(ended: asyncio.Task[None]) -> Exception:
    cause = None if ended.cancelled() else ended.exception()
    return cause if isinstance(cause, Exception) else errors.KafkaError("one of the client's tasks has ended")
