"""The commands of one deployment or pool. They run one at a time, and one that waits for a retry blocks no other."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from setpoint.actuators.backlog import PendingCommand
from setpoint_schemas.ports import Clock


class WorkQueue:
    """Hands each command to `work`, which either marks it `done` or sets when it is next `due`."""

    def __init__(self, work: Callable[[PendingCommand], Awaitable[None]], clock: Clock) -> None:
        self._work = work
        self._clock = clock
        self._new: deque[PendingCommand] = deque()
        self._waiting: list[PendingCommand] = []
        self._added = asyncio.Event()

    def add(self, pending: PendingCommand) -> None:
        self._new.append(pending)
        self._added.set()

    async def drain(self) -> None:
        while self._new or self._waiting:
            if pending := self._new.popleft() if self._new else await self._next_due():
                await self._work(pending)
                if not pending.done:
                    self._waiting.append(pending)

    async def _next_due(self) -> PendingCommand | None:
        """Waits for the next retry. Returns None if a new command came first."""
        pending = min(self._waiting, key=lambda each: each.due)
        self._added.clear()
        with suppress(TimeoutError):
            async with self._clock.timeout(pending.due - self._clock.monotonic()):
                await self._added.wait()
                return None
        self._waiting.remove(pending)
        return pending
