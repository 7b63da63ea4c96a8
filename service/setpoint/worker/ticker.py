"""When to write a tick."""

from collections.abc import Awaitable, Callable
from math import inf

from setpoint.worker.routing import Router
from setpoint.worker.wakeup import Wakeup
from setpoint_schemas.ports import Clock, Outgoing

TICK_TIMEOUT_S = 5.0
RESOLUTION_S = 0.001  # Of the broker's clock: a tick stamped just before its time would decide nothing.


class Ticker:
    """Keeps at most one tick in flight. Time is judged by the log's clock, so the worker's own may be wrong."""

    def __init__(self, clock: Clock, due: Callable[[], float]) -> None:
        self.unread_s = 0.0  # Spent waiting for ticks that the broker took, since anything was last read.
        self._clock = clock
        self._due = due
        self._wakeup = Wakeup(clock)
        self._log_time = inf  # Until a record has been read, anything may be due.
        self._read_at = clock.monotonic()
        self._planned = inf
        self._in_flight_after: int | None = None

    def overdue_s(self, due: float) -> float:
        return max(0.0, (self._clock.now() if self._log_time == inf else self._log_now()) - due)

    def note_read(self, router: Router) -> None:
        self._log_time, self._read_at, self.unread_s = router.clock, self._clock.monotonic(), 0.0
        if self._in_flight_after is not None and router.last_tick >= self._in_flight_after:
            self._in_flight_after = None
            self._wakeup.notify()
        else:
            self.reconsider()

    def reconsider(self) -> None:
        if self._in_flight_after is None and ((due := self._due()) < self._planned or due <= self._log_time < inf):
            self._wakeup.notify()

    async def run(self, router: Router, send: Callable[[Outgoing], Awaitable[None]]) -> None:
        while True:
            self._planned = due = self._due()
            if due == inf:
                await self._wakeup.sleep()
            elif (early_s := due - self._log_now()) > 0:
                await self._wakeup.sleep(early_s + RESOLUTION_S)
            else:
                await self._send_and_wait(router, send)

    async def _send_and_wait(self, router: Router, send: Callable[[Outgoing], Awaitable[None]]) -> None:
        self._in_flight_after = router.offset
        await send(router.tick())
        sent_at = self._clock.monotonic()
        while self._in_flight_after is not None and (left_s := sent_at + TICK_TIMEOUT_S - self._clock.monotonic()) > 0:
            await self._wakeup.sleep(left_s)
        if self._read_at < sent_at and self._in_flight_after is not None:
            self.unread_s += TICK_TIMEOUT_S
        self._in_flight_after = None

    def _log_now(self) -> float:
        """A lower bound: the last record was appended before it was read."""
        return self._log_time + self._clock.monotonic() - self._read_at
