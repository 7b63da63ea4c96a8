"""The port for stored state, which Redis implements."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct


class Fenced(Exception):
    """The store no longer holds this worker's claim, or its last commit. Nothing was written."""


class Lease(Struct, frozen=True):
    """The right to write one partition's state, until someone else claims it."""

    partition: int
    token: str


class Stored(Struct, frozen=True, kw_only=True):
    """All that the store holds for one partition. `number` counts its commits. The bytes are the worker's business."""

    number: int = 0
    checkpoint: bytes | None = None
    outbox: bytes | None = None
    snapshots: dict[str, bytes] = {}


class Commit(Struct, frozen=True, kw_only=True):
    """`outbox` replaces the stored one, and None clears it. `removed` owners lose both snapshot and summary."""

    number: int
    checkpoint: bytes
    outbox: bytes | None = None
    snapshots: dict[str, bytes] = {}
    summaries: dict[str, bytes] = {}
    removed: list[str] = []


class Store(Protocol):
    """Redis."""

    async def acquire(self, lease: Lease) -> Stored:
        """Make this token the partition's fence, then load. `Fenced` if it was replaced before the load ended."""

    async def commit(self, lease: Lease, commit: Commit) -> None:
        """All or nothing. `Fenced` unless the fence is this token and `number` is the stored one plus one.

        With the right token and the stored `number` itself, it is a repeat, and does nothing.
        """

    async def trim(self, lease: Lease, number: int) -> None:
        """Clear the outbox. `Fenced` unless the fence is this token and `number` is the stored one."""

    async def checkpoint(self, partition: int) -> bytes | None:
        """For any process: it needs no lease."""

    async def snapshot(self, partition: int, owner: str) -> bytes | None:
        """For any process: it needs no lease."""

    async def summaries(self, partition: int) -> Mapping[str, bytes]:
        """For any process: it needs no lease."""
