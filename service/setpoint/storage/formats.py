"""What a worker keeps in the store. Each value is MessagePack, and starts with the number of its format."""

from typing import Generic, TypeVar

import msgspec
import structlog
from msgspec import Struct

from setpoint.core.engine.owner import FORMAT, NewerFormat
from setpoint_schemas.ports import Outgoing

T = TypeVar("T")

logger = structlog.get_logger()


class Position(Struct, frozen=True, array_like=True, gc=False):
    """A place in a partition, with all that routing needs to go on from there."""

    offset: int = 0
    clock: float = 0.0
    last_tick: int = -1


class Heartbeat(Struct, frozen=True):
    """What a reader needs to find an owner, and to tell that its worker is alive. `at` is by that worker's clock."""

    partitions: int
    at: float
    next_due: float


class Checkpoint(Struct, frozen=True, rename={"heartbeat": "pulse"}):
    """Reading again from `resume` rebuilds every owner. What came of the records before `processed` is committed."""

    resume: Position
    processed: int
    heartbeat: Heartbeat


class Snapshot(Struct, frozen=True):
    """An owner after the records before `offset`. With no `state`, it was forgotten there."""

    offset: int
    state: bytes | None


class Codec(Generic[T]):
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
        """None if it is missing or damaged. A newer format is neither, and still raises."""
        try:
            return self.decode(data) if data else None
        except ValueError as error:
            logger.error("passed over a damaged value in the store", error=str(error))
            return None


CHECKPOINT = Codec(Checkpoint)
SNAPSHOT = Codec(Snapshot)
OUTBOX = Codec(list[Outgoing])
