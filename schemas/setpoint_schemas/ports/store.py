"""The port for stored state, which Redis implements."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct


class Fenced(Exception):
    """The store no longer holds this worker's lease, or its last commit. Nothing was written."""


class Lease(Struct, frozen=True):
    """The right to write one partition's state, until another worker acquires the partition."""

    partition: int
    token: str


class Stored(Struct, frozen=True, kw_only=True):
    """All that the store holds for one partition. `number` counts its commits. The store does not read the bytes."""

    number: int = 0
    checkpoint: bytes | None = None
    outbox: bytes | None = None
    snapshots: dict[str, bytes] = {}


class Commit(Struct, frozen=True, kw_only=True):
    """One atomic write of a partition's state.

    `outbox` replaces the stored one, and None clears it. `removed` owners lose both snapshot and summary.
    """

    number: int
    checkpoint: bytes
    outbox: bytes | None = None
    snapshots: dict[str, bytes] = {}
    summaries: dict[str, bytes] = {}
    removed: list[str] = []


class Store(Protocol):
    """The state of each partition, which one worker at a time may write. Reads need no lease."""

    async def acquire(self, lease: Lease) -> Stored:
        """Make this token the partition's fence, then load. `Fenced` if it was replaced before the load ended."""

    async def commit(self, lease: Lease, commit: Commit) -> None:
        """Write all of a commit or nothing. `Fenced` unless the fence is this token and `number` is the next one.

        A commit with the right token and the stored `number` itself is a repeat, and does nothing.
        """

    async def trim(self, lease: Lease, number: int) -> None:
        """Clear the outbox. `Fenced` unless the fence is this token and `number` is the stored one."""

    async def checkpoint(self, partition: int) -> bytes | None:
        """The partition's last checkpoint."""

    async def snapshot(self, partition: int, owner: str) -> bytes | None:
        """One owner's stored state."""

    async def summaries(self, partition: int) -> Mapping[str, bytes]:
        """The summary of each owner on the partition."""
