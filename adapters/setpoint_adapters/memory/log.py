"""The `Log` port, in memory."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec import Struct, field

from setpoint_schemas import Refused
from setpoint_schemas.ports import Batches, Clock, Headers, Member, OffsetLost, Outgoing, Topic
from setpoint_schemas.topics import partition_of

MAX_RECORD_BYTES = 1024 * 1024
MAX_BATCH = 500


class MemoryRecord(Struct, frozen=True, gc=False):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class MemoryPartition(Struct):
    """The records that one partition still retains. `start` is the offset of the first."""

    start: int = 0
    records: list[MemoryRecord] = []

    @property
    def end(self) -> int:
        return self.start + len(self.records)

    def expire(self, before: int) -> None:
        del self.records[: before - self.start]
        self.start = before


class MemoryTopic(Struct):
    settings: Topic
    partitions: list[MemoryPartition]
    waiters: list[asyncio.Event] = []


class MemoryReader:
    def __init__(self, topic: MemoryTopic, clock: Clock, offsets: Mapping[int, int]) -> None:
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
            held = self._topic.partitions[partition]
            if partition in self._paused or offset == held.end:
                continue
            if not held.start <= offset < held.end:
                self._paused.add(partition)
                raise OffsetLost(partition)
            first = offset - held.start
            batches[partition] = held.records[first : first + MAX_BATCH]
        self._positions.update({partition: records[-1].offset + 1 for partition, records in batches.items()})
        return batches


class Group(Struct):
    consumers: list["MemoryConsumer"] = []
    committed: dict[int, int] = {}
    rebalancing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def rebalance(self) -> None:
        async with self.rebalancing:
            consumers = list(self.consumers)
            for consumer in consumers:
                await consumer.revoke()
            consumers = [consumer for consumer in consumers if consumer in self.consumers]
            for place, consumer in enumerate(consumers):
                consumer.assign(consumer.partitions[place :: len(consumers)])


class MemoryConsumer(MemoryReader):
    def __init__(self, topic: MemoryTopic, clock: Clock, group: Group, member: Member) -> None:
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

    def highwater(self, partition: int) -> int | None:
        return self._topic.partitions[partition].end if partition in self._positions else None

    async def rejoin(self) -> None:
        await self._group.rebalance()

    async def committed(self, partition: int) -> int | None:
        return self._group.committed.get(partition)

    async def commit(self, offsets: Mapping[int, int]) -> None:
        self._group.committed.update({each: offset for each, offset in offsets.items() if each in self._positions})


class MemoryLog:
    """A fake of Kafka. A partition keeps at least its last `retention` records, and a compacted one keeps all."""

    def __init__(self, clock: Clock, retention: int = 50_000) -> None:
        self.topics: dict[str, MemoryTopic] = {}
        self._groups: dict[tuple[str, str], Group] = {}
        self._clock = clock
        self._retention = retention

    async def create(self, topics: Sequence[Topic]) -> None:
        for wanted in topics:
            new = MemoryTopic(wanted, [MemoryPartition() for _ in range(wanted.partitions)])
            found = self.topics.setdefault(wanted.name, new).settings
            if wanted.append_time and not found.append_time:
                raise Refused(f"{wanted.name} needs message.timestamp.type=LogAppendTime")
            if wanted.compacted and not found.compacted:
                raise Refused(f"{wanted.name} needs cleanup.policy=compact")

    async def offsets(self, topic: str) -> Mapping[int, range]:
        partitions = self.topics[topic].partitions if topic in self.topics else []
        return {partition: range(held.start, held.end) for partition, held in enumerate(partitions)}

    async def send(self, records: Sequence[Outgoing]) -> None:
        now_ms = int(self._clock.now() * 1000)
        for record in records:
            self._append(record, now_ms)

    @asynccontextmanager
    async def read(self, topic: str, offsets: Mapping[int, int]) -> AsyncIterator[MemoryReader]:
        yield MemoryReader(self._topic(topic), self._clock, offsets)

    @asynccontextmanager
    async def join(self, topic: str, group: str, member: Member) -> AsyncIterator[MemoryConsumer]:
        joined = self._groups.setdefault((topic, group), Group())
        consumer = MemoryConsumer(self._topic(topic), self._clock, joined, member)
        joined.consumers.append(consumer)
        try:
            await joined.rebalance()
            yield consumer
        finally:
            joined.consumers.remove(consumer)
            await joined.rebalance()

    def _topic(self, name: str) -> MemoryTopic:
        if name not in self.topics:
            raise Refused(f"there is no topic {name}")
        return self.topics[name]

    def _append(self, record: Outgoing, now_ms: int) -> None:
        if len(record.value) >= MAX_RECORD_BYTES:
            raise Refused(f"a record of {len(record.value) // 1024} KB is too large for {record.topic}")
        topic, partition = self._topic(record.topic), record.partition
        if partition is None:
            partition = partition_of(record.key or b"", len(topic.partitions))
        held = topic.partitions[partition]
        held.records.append(MemoryRecord(partition, held.end, now_ms, record.key, record.value, record.headers))
        if len(held.records) > 2 * self._retention and not topic.settings.compacted:
            held.expire(held.end - self._retention)
        for waiter in topic.waiters:
            waiter.set()
