"""Readers and consumer groups for a log that needs no broker. The logs in memory and in SQLite share them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence, Sized
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from msgspec import Struct

from setpoint_schemas import Refused
from setpoint_schemas.ports import Batches, Clock, Headers, Member, OffsetLost, Outgoing, Record, Topic
from setpoint_schemas.topics import partition_of

MAX_RECORD_BYTES = 1024 * 1024
MAX_BATCH = 500


class LocalRecord(Struct, frozen=True, gc=False):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class LocalTopic(Protocol):
    """A topic as its readers see it. The log sets each of the `waiters` when it may have new records."""

    @property
    def waiters(self) -> list[asyncio.Event]: ...

    @property
    def partitions(self) -> Sized: ...

    def highwater(self, partition: int) -> int | None: ...

    def fetch(self, partition: int, offset: int) -> Sequence[Record]:
        """Returns the next records, or none at the partition's end. Raises `OffsetLost`."""


def check_topic(wanted: Topic, found: Topic) -> None:
    if wanted.append_time and not found.append_time:
        raise Refused(f"{wanted.name} needs message.timestamp.type=LogAppendTime")
    if wanted.compacted and not found.compacted:
        raise Refused(f"{wanted.name} needs cleanup.policy=compact")


def partition_for(record: Outgoing, partitions: int) -> int:
    """Chooses a record's partition as Kafka would, and refuses a record that Kafka would."""
    if len(record.value) >= MAX_RECORD_BYTES:
        raise Refused(f"a record of {len(record.value) // 1024} KB is too large for {record.topic}")
    return partition_of(record.key or b"", partitions) if record.partition is None else record.partition


class LocalReader:
    def __init__(self, topic: LocalTopic, clock: Clock, offsets: Mapping[int, int]) -> None:
        self._topic = topic
        self._clock = clock
        self._positions = dict(offsets)
        self._paused: set[int] = set()
        self._wakeup = asyncio.Event()

    async def poll(self, timeout_s: float) -> Batches:
        await asyncio.sleep(0)
        with suppress(TimeoutError):
            async with self._clock.timeout(timeout_s):
                while not (batches := self._fetch()):
                    await self._wait()
                return batches
        return {}

    async def position(self, partition: int) -> int:
        return self._positions[partition]

    async def _wait(self) -> None:
        self._wakeup.clear()
        self._topic.waiters.append(self._wakeup)
        try:
            await self._wakeup.wait()
        finally:
            self._topic.waiters.remove(self._wakeup)

    def _fetch(self) -> Batches:
        batches = {}
        for partition, offset in self._positions.items():
            try:
                if partition not in self._paused and (records := self._topic.fetch(partition, offset)):
                    batches[partition] = records
            except OffsetLost:
                self._paused.add(partition)
                raise
        self._positions.update({partition: records[-1].offset + 1 for partition, records in batches.items()})
        return batches


class Group:
    """A consumer group whose members are all in this process. `save` is given the offsets that a commit changes."""

    def __init__(
        self, committed: Mapping[int, int] | None = None, save: Callable[[Mapping[int, int]], None] | None = None
    ) -> None:
        self.consumers: list[LocalConsumer] = []
        self.committed = dict(committed or {})
        self._save = save
        self._rebalancing = asyncio.Lock()

    @asynccontextmanager
    async def join(self, topic: LocalTopic, clock: Clock, member: Member) -> AsyncIterator["LocalConsumer"]:
        consumer = LocalConsumer(topic, clock, self, member)
        self.consumers.append(consumer)
        try:
            await self.rebalance()
            yield consumer
        finally:
            self.consumers.remove(consumer)
            await self.rebalance()

    def commit(self, offsets: Mapping[int, int]) -> None:
        if self._save and (changed := dict(offsets.items() - self.committed.items())):
            self._save(changed)
        self.committed.update(offsets)

    async def rebalance(self) -> None:
        async with self._rebalancing:
            consumers = list(self.consumers)
            for consumer in consumers:
                await consumer.revoke()
            consumers = [consumer for consumer in consumers if consumer in self.consumers]
            for place, consumer in enumerate(consumers):
                consumer.assign(consumer.partitions[place :: len(consumers)])


class LocalConsumer(LocalReader):
    def __init__(self, topic: LocalTopic, clock: Clock, group: Group, member: Member) -> None:
        super().__init__(topic, clock, {})
        self._group = group
        self._member = member

    @property
    def partitions(self) -> range:
        return range(len(self._topic.partitions))

    async def revoke(self) -> None:
        self._paused = set(self._positions)
        await self._member.revoked()
        self._positions = {}

    def assign(self, partitions: Collection[int]) -> None:
        self._positions, self._paused = dict.fromkeys(partitions, 0), set(partitions)
        self._member.assigned(partitions)

    def seek(self, partition: int, offset: int) -> None:
        if partition in self._positions:
            self._positions[partition] = offset
            self._paused.discard(partition)
            self._wakeup.set()

    def pause(self, partition: int) -> None:
        self._paused.add(partition)

    def hurry(self) -> None:
        pass

    def highwater(self, partition: int) -> int | None:
        return self._topic.highwater(partition) if partition in self._positions else None

    async def rejoin(self) -> None:
        await self._group.rebalance()

    async def committed(self, partition: int) -> int | None:
        return self._group.committed.get(partition)

    async def commit(self, offsets: Mapping[int, int]) -> None:
        self._group.commit({each: offset for each, offset in offsets.items() if each in self._positions})
