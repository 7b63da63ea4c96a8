"""The `Store` port, in memory."""

from collections.abc import Mapping

from msgspec import Struct

from setpoint_schemas.ports import Commit, Fenced, Lease, Stored


class Slot(Struct):
    """All that is stored for one partition, which Redis keeps in one hash slot."""

    fence: str | None = None
    number: int = 0
    checkpoint: bytes | None = None
    outbox: bytes | None = None
    snapshots: dict[str, bytes] = {}
    summaries: dict[str, bytes] = {}


class MemoryStore:
    """A fake of Redis."""

    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}

    async def acquire(self, lease: Lease) -> Stored:
        slot = self.slots.setdefault(lease.partition, Slot())
        slot.fence = lease.token
        return Stored(number=slot.number, checkpoint=slot.checkpoint, outbox=slot.outbox, snapshots={**slot.snapshots})

    async def commit(self, lease: Lease, commit: Commit) -> None:
        slot = self._check_fence(lease, commit.number - 1, commit.number)
        if slot.number == commit.number:
            return
        slot.number, slot.checkpoint, slot.outbox = commit.number, commit.checkpoint, commit.outbox
        slot.snapshots.update(commit.snapshots)
        slot.summaries.update(commit.summaries)
        for owner in commit.removed:
            slot.snapshots.pop(owner, None)
            slot.summaries.pop(owner, None)

    async def trim(self, lease: Lease, number: int) -> None:
        self._check_fence(lease, number).outbox = None

    async def checkpoint(self, partition: int) -> bytes | None:
        return self.slots.get(partition, Slot()).checkpoint

    async def snapshot(self, partition: int, owner: str) -> bytes | None:
        return self.slots.get(partition, Slot()).snapshots.get(owner)

    async def summaries(self, partition: int) -> Mapping[str, bytes]:
        return {**self.slots.get(partition, Slot()).summaries}

    def _check_fence(self, lease: Lease, *numbers: int) -> Slot:
        slot = self.slots.get(lease.partition, Slot())
        if slot.fence != lease.token or slot.number not in numbers:
            raise Fenced(f"partition {lease.partition} is not as this worker left it")
        return slot
