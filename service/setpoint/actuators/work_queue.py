"""The orders of one deployment or pool: one at a time, and one that must wait lets the others pass."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from setpoint.actuators.backlog import PendingCommand
from setpoint_schemas.ports import Clock


class WorkQueue:
    """`work` either marks an order `done`, or sets when it is next `due`."""

    def __init__(self, work: Callable[[PendingCommand], Awaitable[None]], clock: Clock) -> None:
        self._work = work
        self._clock = clock
        self._fresh: deque[PendingCommand] = deque()
        self._waiting: list[PendingCommand] = []
        self._added = asyncio.Event()

    def add(self, order: PendingCommand) -> None:
        self._fresh.append(order)
        self._added.set()

    async def drain(self) -> None:
        while self._fresh or self._waiting:
            if order := self._fresh.popleft() if self._fresh else await self._next_due():
                await self._work(order)
                if not order.done:
                    self._waiting.append(order)

    async def _next_due(self) -> PendingCommand | None:
        """None if a fresh order came first."""
        order = min(self._waiting, key=lambda each: each.due)
        self._added.clear()
        with suppress(TimeoutError):
            async with self._clock.timeout(order.due - self._clock.monotonic()):
                await self._added.wait()
                return None
        self._waiting.remove(order)
        return order
