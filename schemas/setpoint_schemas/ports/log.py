"""The port for the log of records, which Kafka implements."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

Headers = Sequence[tuple[str, bytes]]


class OffsetLost(Exception):
    """The next record to read is not in the log: retention has passed it, or the topic was made anew."""

    def __init__(self, partition: int) -> None:
        super().__init__(f"partition {partition} no longer holds the next record to read")
        self.partition = partition


class Record(Protocol):
    """A record that was read. aiokafka's own records fit, so none is copied."""

    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int:
        """Unix milliseconds. On the events topic, when the broker appended it."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Outgoing(Struct, frozen=True, array_like=True, gc=False):
    """A record to write. With no `partition`, the murmur2 hash of the key chooses, as in Kafka's Java client."""

    topic: str
    key: bytes | None
    value: bytes
    headers: Headers = ()
    partition: int | None = None


class Topic(Struct, frozen=True, kw_only=True):
    """A topic as it is created. `append_time` is `message.timestamp.type=LogAppendTime`."""

    name: str
    partitions: int
    compacted: bool = False
    append_time: bool = False


Batches = Mapping[int, Sequence[Record]]


class Reader(Protocol):
    """Reads the records of some partitions of one topic."""

    async def poll(self, timeout_s: float) -> Batches:
        """The next records by partition, in order and capped in number, as soon as there are any.

        It always yields to the event loop, and loses no record when it raises. On `OffsetLost`, that partition pauses.
        """

    async def position(self, partition: int) -> int:
        """The next offset to read. Unlike the last record's, it passes transaction markers and compacted gaps."""


class Member(Protocol):
    """The listener to a group's rebalances. Each takes away every partition, then hands out a new set."""

    async def revoked(self) -> None:
        """All partitions were taken away. The call must be brief, as another member may have taken over already."""

    def assigned(self, partitions: Collection[int]) -> None:
        """These partitions were handed out. Each is paused until its first `seek`."""


class Consumer(Reader, Protocol):
    """A member of a consumer group. `seek` and `pause` ignore a partition that it does not hold."""

    def seek(self, partition: int, offset: int) -> None:
        """Read from here on, and resume if paused."""

    def pause(self, partition: int) -> None: ...

    def hurry(self) -> None:
        """Somebody waits for a record that is about to be written, so for a moment read in smaller batches."""

    def highwater(self, partition: int) -> int | None:
        """The partition's end as of the last fetch. This makes no request."""

    async def rejoin(self) -> None:
        """Ask the group for a rebalance: `revoked` and `assigned` follow. Another task may be in `poll`."""

    async def committed(self, partition: int) -> int | None: ...

    async def commit(self, offsets: Mapping[int, int]) -> None:
        """Store the group's next offsets to read. Those of partitions that it has lost are dropped."""


class Log(Protocol):
    """Topics of partitioned, ordered records, as Kafka has them."""

    async def create(self, topics: Sequence[Topic]) -> None:
        """Create the missing topics. `Refused` if one exists without the `append_time` or compaction asked for."""

    async def partitions(self, topic: str) -> int:
        """How many partitions a topic has, offline ones included. 0 if there is no such topic."""

    async def offsets(self, topic: str, only: Collection[int] | None = None) -> Mapping[int, range]:
        """From the first offset to the end, for each partition that exists, or `only` for some.

        Raises `Unreachable` if one of them is offline.
        """

    async def send(self, records: Sequence[Outgoing]) -> None:
        """Write records, and return when all are acknowledged. Each partition keeps their order. Calls may overlap."""

    def read(self, topic: str, offsets: Mapping[int, int]) -> AbstractAsyncContextManager[Reader]:
        """Read these partitions from these offsets, in no group."""

    def join(self, topic: str, group: str, member: Member) -> AbstractAsyncContextManager[Consumer]:
        """Join a group. `member` may be called before this has returned. Leaving does not call `revoked`."""
