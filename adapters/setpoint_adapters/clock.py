"""The `Clock` port: real time, and time sped up."""

import asyncio
import time


class SystemClock:
    now = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def timeout(self, seconds: float | None) -> asyncio.Timeout:
        return asyncio.timeout(seconds)


class LoopClock:
    """The running event loop's time, from `start` on and `speed` times as fast."""

    def __init__(self, speed: float = 1.0, start: float | None = None) -> None:
        self._speed = speed
        self._loop_time = asyncio.get_running_loop().time
        self._origin = (time.time() if start is None else start) - self.monotonic()

    def now(self) -> float:
        return self._origin + self.monotonic()

    def monotonic(self) -> float:
        return self._loop_time() * self._speed

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self._speed)

    def timeout(self, seconds: float | None) -> asyncio.Timeout:
        return asyncio.timeout(None if seconds is None else seconds / self._speed)
