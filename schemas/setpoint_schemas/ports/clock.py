"""The port for time, so that tests and simulations can run on a clock of their own."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol


class Clock(Protocol):
    """A source of time."""

    def now(self) -> float:
        """Unix seconds."""

    def monotonic(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...

    def timeout(self, seconds: float | None) -> AbstractAsyncContextManager[object]:
        """`asyncio.timeout`, in this clock's seconds."""
