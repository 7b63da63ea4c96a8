"""When to write a tick."""

from collections.abc import Awaitable, Callable
from math import inf

from setpoint.worker.routing import Router
from setpoint.worker.wakeup import Wakeup
from setpoint_schemas.ports import Clock, Outgoing

TICK_TIMEOUT_S = 5.0
BEHIND_RECORDS = 20_000  # A worker with this much lag is behind.
BEHIND_S, BUSY_RECORDS = 2.0, 2000  # So is a worker whose tick waits this long, behind this many records.
STAY_BEHIND_S = 60.0  # The state lasts this long, since thinning ends the lag while the overload goes on.
RESOLUTION_S = 0.001  # Of the broker's clock: a tick stamped just before its time would decide nothing.


class Ticker:
    """Keeps at most one tick in flight. Time is judged by the log's clock, so the worker's own may be wrong."""

    def __init__(self, clock: Clock, due: Callable[[], float], lag: Callable[[], int | None]) -> None:
        self.unread_s = 0.0  # Spent waiting for ticks that the broker took, since anything was last read.
        self._clock = clock
        self._due, self._lag = due, lag
        self._behind_until = -inf
        self._ticks_read = 0
        self._oldest_unread: tuple[float, int] | None = None  # When that tick was written, and the offset by then.
        self._wakeup = Wakeup(clock)
        self._log_time = inf  # Until a record has been read, anything may be due.
        self._read_at = clock.monotonic()
        self._planned = inf
        self._in_flight_after: int | None = None

    def overdue_s(self, due: float) -> float:
        return max(0.0, (self._clock.now() if self._log_time == inf else self._log_now()) - due)

    def note_read(self, router: Router) -> None:
        self._log_time, self._read_at, self.unread_s = router.clock, self._clock.monotonic(), 0.0
        if self._oldest_unread and router.last_tick >= self._oldest_unread[1]:
            self._note_wait(*self._oldest_unread, router.last_tick)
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
        self._oldest_unread = self._oldest_unread or (self._clock.monotonic(), router.offset)
        behind = self._clock.monotonic() < self._behind_until or (self._lag() or 0) >= BEHIND_RECORDS
        await send(router.tick(behind=behind))
        sent_at = self._clock.monotonic()
        while self._in_flight_after is not None and (left_s := sent_at + TICK_TIMEOUT_S - self._clock.monotonic()) > 0:
            await self._wakeup.sleep(left_s)
        if self._read_at < sent_at and self._in_flight_after is not None:
            self.unread_s += TICK_TIMEOUT_S
        self._in_flight_after = None

    def _note_wait(self, written_at: float, written_after: int, offset: int) -> None:
        """Takes the worker for overloaded if a tick waited long. The first waits behind a predecessor's backlog."""
        if self._ticks_read and self._read_at - written_at > BEHIND_S and offset - written_after >= BUSY_RECORDS:
            self._behind_until = self._read_at + STAY_BEHIND_S
        self._ticks_read, self._oldest_unread = self._ticks_read + 1, None

    def _log_now(self) -> float:
        """A lower bound: the last record was appended before it was read."""
        return self._log_time + self._clock.monotonic() - self._read_at
