"""The `Log` port, in memory."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct

from setpoint_adapters.local_log import (
    MAX_BATCH,
    Group,
    LocalConsumer,
    LocalReader,
    LocalRecord,
    check_topic,
    partition_for,
)
from setpoint_schemas import Refused
from setpoint_schemas.ports import Clock, Member, OffsetLost, Outgoing, Topic


class MemoryPartition(Struct):
    """The records that one partition still retains. `start` is the offset of the first."""

    start: int = 0
    records: list[LocalRecord] = []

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

    def highwater(self, partition: int) -> int:
        return self.partitions[partition].end

    def fetch(self, partition: int, offset: int) -> Sequence[LocalRecord]:
        held = self.partitions[partition]
        if not held.start <= offset <= held.end:
            raise OffsetLost(partition)
        first = offset - held.start
        return held.records[first : first + MAX_BATCH]


class MemoryLog:
    """A fake of Kafka.

    A partition keeps at least its last `retention` records, and a compacted one keeps all.
    """

    def __init__(self, clock: Clock, retention: int = 50_000) -> None:
        self.topics: dict[str, MemoryTopic] = {}
        self._groups: dict[tuple[str, str], Group] = {}
        self._clock = clock
        self._retention = retention

    async def create(self, topics: Sequence[Topic]) -> None:
        for wanted in topics:
            new = MemoryTopic(wanted, [MemoryPartition() for _ in range(wanted.partitions)])
            check_topic(wanted, self.topics.setdefault(wanted.name, new).settings)

    async def partitions(self, topic: str) -> int:
        return len(self.topics[topic].partitions) if topic in self.topics else 0

    async def offsets(self, topic: str, only: Collection[int] | None = None) -> Mapping[int, range]:
        partitions = self.topics[topic].partitions if topic in self.topics else []
        return {at: range(held.start, held.end) for at, held in enumerate(partitions) if only is None or at in only}

    async def send(self, records: Sequence[Outgoing]) -> None:
        now_ms = int(self._clock.now() * 1000)
        for record in records:
            self._append(record, now_ms)

    @asynccontextmanager
    async def read(self, topic: str, offsets: Mapping[int, int]) -> AsyncIterator[LocalReader]:
        yield LocalReader(self._topic(topic), self._clock, offsets)

    @asynccontextmanager
    async def join(self, topic: str, group: str, member: Member) -> AsyncIterator[LocalConsumer]:
        joined = self._groups.setdefault((topic, group), Group())
        async with joined.join(self._topic(topic), self._clock, member) as consumer:
            yield consumer

    def _topic(self, name: str) -> MemoryTopic:
        if name not in self.topics:
            raise Refused(f"there is no topic {name}")
        return self.topics[name]

    def _append(self, record: Outgoing, now_ms: int) -> None:
        topic = self._topic(record.topic)
        partition = partition_for(record, len(topic.partitions))
        held = topic.partitions[partition]
        held.records.append(LocalRecord(partition, held.end, now_ms, record.key, record.value, record.headers))
        if len(held.records) > 2 * self._retention and not topic.settings.compacted:
            held.expire(held.end - self._retention)
        for waiter in topic.waiters:
            waiter.set()
