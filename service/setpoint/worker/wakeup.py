"""A sleep that another task can cut short."""

import asyncio
from contextlib import suppress
from math import inf

from setpoint_schemas.ports import Clock

MIN_SLEEP_S = 0.001


class Wakeup:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._notified = asyncio.Event()

    def notify(self) -> None:
        self._notified.set()

    async def sleep(self, seconds: float = inf) -> None:
        """Sleeps until `notify` or the time-out. A notification since the last sleep ends this one at once."""
        with suppress(TimeoutError):
            async with self._clock.timeout(None if seconds == inf else max(seconds, MIN_SLEEP_S)):
                await self._notified.wait()
        self._notified.clear()
