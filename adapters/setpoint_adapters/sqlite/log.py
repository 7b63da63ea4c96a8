"""The log: topics, their records, and consumer groups' offsets."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from math import inf
from pathlib import Path

import msgspec

from setpoint_adapters.local_log import (
    MAX_BATCH,
    Group,
    LocalConsumer,
    LocalReader,
    LocalRecord,
    check_topic,
    partition_for,
)
from setpoint_adapters.sqlite.database import Database
from setpoint_schemas import Refused
from setpoint_schemas.ports import Clock, Member, OffsetLost, Outgoing, Topic, Unreachable

WRITE_EVERY_S = 0.01  # The sends of this long share one transaction. After a quiet spell, a send is written at once.
WATCH_EVERY_S = 0.1  # SQLite cannot announce another process's writes, so the log asks.
MAX_BATCH_BYTES = 1024 * 1024

_decode_headers = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode


def held_offsets(database: Database, partition_id: int) -> range:
    """Returns a partition's offsets, from the first that is left to its end."""
    [(first, last)] = database.query(
        "SELECT (SELECT min(offset) FROM records WHERE partition_id = ?1),"
        " (SELECT max(offset) FROM records WHERE partition_id = ?1)",
        partition_id,
    )
    return range(0) if first is None else range(first, last + 1)


class SqliteTopic:
    """One topic as its readers see it. `partitions` holds the id of each partition's row, in order."""

    def __init__(self, database: Database, settings: Topic, ids: Sequence[int]) -> None:
        self.settings = settings
        self.partitions = ids
        self.waiters: list[asyncio.Event] = []
        self._database = database
        self._ends: dict[int, int] = {}

    def highwater(self, partition: int) -> int | None:
        return self._ends.get(partition)

    def fetch(self, partition: int, offset: int) -> Sequence[LocalRecord]:
        held = held_offsets(self._database, self.partitions[partition])
        self._ends[partition] = held.stop
        if offset == held.stop:
            return ()
        records = self._read(partition, offset)
        if not records or (records[0].offset > offset and not self.settings.compacted):
            raise OffsetLost(partition)
        return records

    def _read(self, partition: int, start: int) -> list[LocalRecord]:
        records, size = [], 0
        with self._database.cursor(
            "SELECT offset, timestamp, key, value, headers FROM records"
            " WHERE partition_id = ? AND offset >= ? ORDER BY offset LIMIT ?",
            self.partitions[partition],
            start,
            MAX_BATCH,
        ) as rows:
            for offset, timestamp, key, value, packed in rows:
                headers = _decode_headers(packed) if packed else ()
                records.append(LocalRecord(partition, offset, timestamp, key, value, headers))
                if (size := size + len(value)) > MAX_BATCH_BYTES:
                    break
        return records


class SqliteLog:
    """The `Log` port, on the state file.

    A consumer group lives in one process, so only the holder of the folder's lock may `join`.
    """

    def __init__(self, folder: Path, prefix: str, clock: Clock) -> None:
        self._database = Database(folder, prefix)
        self._clock = clock
        self._topics: dict[str, SqliteTopic] = {}
        self._groups: dict[tuple[str, str], Group] = {}
        self._unwritten: list[tuple[int, Outgoing]] = []
        self._written_at = -inf
        self._writing: asyncio.Task[Exception | None] | None = None
        self._watching: asyncio.Task[None] | None = None

    async def create(self, topics: Sequence[Topic]) -> None:
        for wanted in topics:
            if found := self._find(wanted.name):
                check_topic(wanted, found.settings)
                continue
            with self._database.transaction() as connection:
                connection.executemany(
                    "INSERT OR IGNORE INTO partitions (topic, number, compacted, append_time) VALUES (?, ?, ?, ?)",
                    [(wanted.name, each, wanted.compacted, wanted.append_time) for each in range(wanted.partitions)],
                )

    async def partitions(self, topic: str) -> int:
        return len(found.partitions) if (found := self._find(topic)) else 0

    async def offsets(self, topic: str, only: Collection[int] | None = None) -> Mapping[int, range]:
        ids = found.partitions if (found := self._find(topic)) else ()
        return {at: held_offsets(self._database, each) for at, each in enumerate(ids) if only is None or at in only}

    async def send(self, records: Sequence[Outgoing]) -> None:
        if not records:
            return
        self._unwritten += [(self._partition_id(record), record) for record in records]
        self._writing = self._writing or asyncio.create_task(self._write_soon())
        if error := await asyncio.shield(self._writing):
            raise error

    @asynccontextmanager
    async def read(self, topic: str, offsets: Mapping[int, int]) -> AsyncIterator[LocalReader]:
        yield LocalReader(self._watched(topic), self._clock, offsets)

    @asynccontextmanager
    async def join(self, topic: str, group: str, member: Member) -> AsyncIterator[LocalConsumer]:
        if (topic, group) not in self._groups:
            sql = "SELECT partition, offset FROM group_offsets WHERE topic = ? AND name = ?"
            committed = dict(self._database.query(sql, topic, group))
            self._groups[topic, group] = Group(committed, partial(self._save_offsets, topic, group))
        async with self._groups[topic, group].join(self._watched(topic), self._clock, member) as consumer:
            yield consumer

    async def aclose(self) -> None:
        for task in self._writing, self._watching:
            if task:
                task.cancel()
        self._database.close()

    def _find(self, name: str) -> SqliteTopic | None:
        sql = "SELECT id, compacted, append_time FROM partitions WHERE topic = ? ORDER BY number"
        if name not in self._topics and (rows := self._database.query(sql, name)):
            _, compacted, append_time = rows[0]
            settings = Topic(name=name, partitions=len(rows), compacted=bool(compacted), append_time=bool(append_time))
            self._topics[name] = SqliteTopic(self._database, settings, [row[0] for row in rows])
        return self._topics.get(name)

    def _topic(self, name: str) -> SqliteTopic:
        if (topic := self._find(name)) is None:
            raise Refused(f"there is no topic {name}")
        return topic

    def _partition_id(self, record: Outgoing) -> int:
        ids = self._topic(record.topic).partitions
        return ids[partition_for(record, len(ids))]

    async def _write_soon(self) -> Exception | None:
        """Writes what has been sent. It returns an error instead of raising it, as every sender may have left."""
        await self._clock.sleep(self._written_at + WRITE_EVERY_S - self._clock.monotonic())
        records, self._unwritten, self._writing = self._unwritten, [], None
        self._written_at = self._clock.monotonic()
        try:
            self._append(records)
        except (Unreachable, Refused) as error:
            return error
        for name in dict.fromkeys(record.topic for _, record in records):
            _wake(self._topics[name])
        return None

    def _append(self, records: Sequence[tuple[int, Outgoing]]) -> None:
        with self._database.transaction() as connection:
            now_ms, rows = int(self._clock.now() * 1000), []
            ends = {each: held_offsets(self._database, each).stop for each in dict(records)}
            for partition_id, record in records:
                headers = msgspec.msgpack.encode(record.headers) if record.headers else None
                rows.append((partition_id, ends[partition_id], now_ms, record.key, record.value, headers))
                ends[partition_id] += 1
            connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _save_offsets(self, topic: str, group: str, offsets: Mapping[int, int]) -> None:
        with self._database.transaction() as connection:
            rows = [(topic, group, partition, offset) for partition, offset in offsets.items()]
            connection.executemany("INSERT OR REPLACE INTO group_offsets VALUES (?, ?, ?, ?)", rows)

    def _watched(self, name: str) -> SqliteTopic:
        self._watching = self._watching or asyncio.create_task(self._watch_other_connections())
        return self._topic(name)

    async def _watch_other_connections(self) -> None:
        seen = None
        while True:
            await self._clock.sleep(WATCH_EVERY_S)
            with suppress(Unreachable, Refused):  # A reader meets the same error, and reports it.
                if (version := self._database.value("PRAGMA data_version")) != seen:
                    seen = version
                    for topic in self._topics.values():
                        _wake(topic)


def _wake(topic: SqliteTopic) -> None:
    for waiter in topic.waiters:
        waiter.set()
