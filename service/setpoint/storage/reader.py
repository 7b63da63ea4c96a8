"""Read-only access to the stored state of every owner, for any process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from msgspec import DecodeError, Struct

from setpoint.core.engine.owner import NewerFormat, Owner, load
from setpoint.storage.formats import CHECKPOINT, SNAPSHOT, Checkpoint, Heartbeat
from setpoint.storage.summaries import Summary, read_summaries
from setpoint_schemas import Refused
from setpoint_schemas.ports import Store
from setpoint_schemas.status import Status
from setpoint_schemas.topics import partition_of


class StoredOwner(Struct, frozen=True):
    """An owner as it was stored, its status, and the last heartbeat of its partition."""

    owner: Owner
    status: Status
    heartbeat: Heartbeat | None


class StateReader:
    """Reads owners from the store, without a lease.

    An owner is stored whenever it sends something, and otherwise every 1 to 20 s, by the number of owners. Without
    `partitions`, the reader takes their number from the store, and so needs no Kafka.
    """

    def __init__(self, store: Store, partitions: int | None = None) -> None:
        self._store = store
        self._partitions = partitions

    async def heartbeats(self) -> list[Heartbeat | None]:
        """Returns each partition's last heartbeat, in order."""
        checkpoints = [await self._checkpoint(partition) for partition in range(await self._partition_count())]
        return [checkpoint.heartbeat if checkpoint else None for checkpoint in checkpoints]

    async def summaries(self) -> list[Summary]:
        """Returns every owner's summary, sorted by name."""
        found: list[Summary] = []
        for partition in range(await self._partition_count()):
            with _readable("the stored state"):
                found += await read_summaries(self._store, partition)
            await asyncio.sleep(0)  # A store in memory never yields, and a worker may share this loop.
        return sorted(found, key=attrgetter("owner"))

    async def owner(self, name: str) -> Owner | None:
        return await self._owner(partition_of(name, await self._partition_count()), name)

    async def get(self, name: str) -> StoredOwner | None:
        partition = partition_of(name, await self._partition_count())
        checkpoint = await self._checkpoint(partition)  # First, so that the snapshot is at least as new.
        owner = await self._owner(partition, name)
        if owner is None or (status := owner.status(_unchanged_until(owner, checkpoint))) is None:
            return None
        return StoredOwner(owner, status, checkpoint.heartbeat if checkpoint else None)

    async def status(self, name: str) -> Status | None:
        return stored.status if (stored := await self.get(name)) else None

    async def _owner(self, partition: int, name: str) -> Owner | None:
        data = await self._store.snapshot(partition, name)
        with _readable(f"the state of {name}"):
            state = SNAPSHOT.decode(data).state if data else None
            return load(state) if state else None

    async def _partition_count(self) -> int:
        if self._partitions is not None:
            return self._partitions
        if (checkpoint := await self._checkpoint(0)) is None:
            raise Refused("no worker has saved anything in this store under this prefix: check both, or start a worker")
        return checkpoint.heartbeat.partitions

    async def _checkpoint(self, partition: int) -> Checkpoint | None:
        data = await self._store.checkpoint(partition)
        with _readable("the stored state"):
            return CHECKPOINT.decode_or_none(data)


def _unchanged_until(owner: Owner, checkpoint: Checkpoint | None) -> float:
    """Returns the latest time at which the snapshot is known to be current.

    An owner that receives no event is not stored again, but the ages in its status must still grow.
    """
    if checkpoint is None:
        return owner.as_of
    all_saved = checkpoint.resume.offset == checkpoint.processed
    return max(owner.as_of, min(owner.due, checkpoint.heartbeat.at if all_saved else checkpoint.resume.clock))


@contextmanager
def _readable(what: str) -> Iterator[None]:
    try:
        yield
    except (DecodeError, NewerFormat) as error:
        raise Refused(f"cannot read {what}: {error}") from None
