"""What a worker keeps in the store. Each value is MessagePack, and starts with the number of its format."""

from math import inf
from typing import Generic, TypeVar

import msgspec
import structlog
from msgspec import Struct

from setpoint.core.engine.owner import FORMAT, NewerFormat
from setpoint_schemas.ports import Outgoing

T = TypeVar("T")

INCIDENT_MEMORY_S = 900.0  # A fault is shown for this long, and a longer pause ends a run of rejections.

logger = structlog.get_logger()


class Position(Struct, frozen=True, array_like=True, gc=False):
    """An offset in a partition, with the log's clock and the last accepted tick there, so that routing can resume."""

    offset: int = 0
    clock: float = 0.0
    last_tick: int = -1


class Incidents(Struct, frozen=True, omit_defaults=True):
    """When a partition last met a fault of Setpoint's own or rejected an event, and when those rejections began."""

    faulted_at: float = -inf
    rejected_at: float = -inf
    rejecting_since: float = -inf


class Heartbeat(Struct, frozen=True):
    """Written with every commit, so that a reader can find an owner's partition and tell that its worker is alive.

    `at` is by the worker's clock.
    """

    partitions: int
    at: float
    next_due: float
    incidents: Incidents = Incidents()


class Checkpoint(Struct, frozen=True, rename={"heartbeat": "pulse"}):
    """A partition's progress.

    Reading again from `resume` rebuilds every owner. The effects of the records before `processed` are committed.
    """

    resume: Position
    processed: int
    heartbeat: Heartbeat


class Snapshot(Struct, frozen=True):
    """An owner's state after the records before `offset`. A snapshot with no `state` is a deleted owner's tombstone."""

    offset: int
    state: bytes | None


class Codec(Generic[T]):
    """Encodes one kind of stored value behind the number of its format."""

    _envelope = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])

    def __init__(self, kind: type[T]) -> None:
        self._decoder = msgspec.msgpack.Decoder(kind)

    def encode(self, value: T) -> bytes:
        return msgspec.msgpack.encode((FORMAT, value))

    def decode(self, data: bytes) -> T:
        found, body = self._envelope.decode(data)
        if found > FORMAT:
            raise NewerFormat(f"the stored state has format {found}, and this release reads up to {FORMAT}")
        return self._decoder.decode(body)

    def decode_or_none(self, data: bytes | None) -> T | None:
        """Returns None for a missing or damaged value. A newer format is neither, and still raises."""
        try:
            return self.decode(data) if data else None
        except ValueError as error:
            logger.error("passed over a damaged value in the store", error=str(error))
            return None


CHECKPOINT = Codec(Checkpoint)
SNAPSHOT = Codec(Snapshot)
OUTBOX = Codec(list[Outgoing])
