"""`setpoint publish`."""

import select
import signal
import time
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import replace
from typer import Argument, Exit, Option

from setpoint.cli.connection import connects
from setpoint.cli.flags import argument
from setpoint.cli.output import complain
from setpoint.runtime.replay import read_stamped
from setpoint_adapters.files.lines import read_lines
from setpoint_adapters.files.text import name_of
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.errors import counted
from setpoint_schemas.events import Event, Pin
from setpoint_schemas.values import MAX_UNIX_S, Positive

if TYPE_CHECKING:
    from setpoint_adapters.bus import Bus

MAX_BATCH_BYTES = 256 * 1024


@connects
async def publish(
    settings: Settings,
    log: Annotated[Path, Argument(metavar="LOG", help="Events as JSON Lines: a file, gzip, or - for stdin.")],
    speed: Annotated[
        float | None,
        Option(
            metavar="TIMES", help="Keep the events' pace, this many times as fast, and move their times to the present."
        ),
    ] = None,
) -> None:
    """Send events to Kafka. A bad line is named and skipped, and the exit status is then 1.

    What workers write for themselves, such as the ticks in a recording, is left out. Its applies, deletes and
    pins are sent like the rest, so play a recording to a --prefix of its own.

    Example: setpoint publish yesterday.jsonl.gz --speed 10 --prefix staging
    """
    from setpoint_adapters.wiring import open_bus

    signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's own could not end a read that blocks.
    pace = None if speed is None else _Pace(argument("--speed", speed, Positive))
    lines = read_lines(log)
    first = list(islice(lines, 1))  # A file that cannot be read is named before any topic is made.
    async with open_bus(settings) as bus:
        sender = _Sender(bus, pace)
        try:
            await sender.send(log, chain(first, lines))
        finally:  # After a failure it matters most how far it got.
            left_out = f"; left out {sender.left_out} that only workers write" if sender.left_out else ""
            print(f"published {counted(sender.sent, 'event')} to {bus.topics.events}{left_out}")
    if sender.bad:
        raise Exit(1)


class _Pace:
    """Moves a log's times to the present. The first time in the log becomes now."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._origin: tuple[float, float] | None = None

    def time(self, logged: float) -> float:
        first, started = self._origin = self._origin or (logged, time.time())
        return min(max(0.0, started + (logged - first) / self._speed), MAX_UNIX_S)

    def moved(self, event: Event) -> Event:
        if isinstance(event, Pin) and event.until is not None:
            event = replace(event, until=self.time(event.until))
        return replace(event, ts=self.time(event.ts))


class _Sender:
    def __init__(self, bus: "Bus", pace: _Pace | None) -> None:
        self.sent = self.left_out = self.bad = 0
        self._bus = bus
        self._pace = pace
        self._batch: list[Event] = []
        self._batch_bytes = 0

    async def send(self, log: Path, lines: Iterable[tuple[int, bytes]]) -> None:
        try:
            for number, line in lines:
                if read := self._read(line, f"{name_of(log)}: line {number}"):
                    await self._add(*read, len(line))
                if self._batch_bytes > MAX_BATCH_BYTES or _idle(log):
                    await self._flush()
        except Refused:
            await self._flush()  # All the lines before damage in a file are sent, however they fall into batches.
            raise
        await self._flush()

    def _read(self, line: bytes, where: str) -> tuple[Event, float] | None:
        """Returns an event and when it was logged. A recording has the broker's time; producers' clocks may differ."""
        try:
            event, stamp = read_stamped(line)
            if event.from_worker:
                self.left_out += 1
                return None
            self._bus.address(event)  # An event that the bus refuses would take its whole batch with it.
        except Refused as error:
            complain(f"{where}: {error}")
            self.bad += 1
            return None
        return event, stamp.time_of(event)

    async def _add(self, event: Event, logged: float, size: int) -> None:
        if self._pace:
            if (due := self._pace.time(logged)) > time.time():
                await self._flush()
                await self._bus.clock.sleep(due - time.time())
            event = self._pace.moved(event)
        self._batch.append(event)
        self._batch_bytes += size

    async def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        await self._bus.publish(batch)
        self.sent += len(batch)


def _idle(log: Path) -> bool:
    """Whether the next line may be long in coming."""
    return not select.select([0], [], [], 0)[0] if log == Path("-") else log.is_fifo()
