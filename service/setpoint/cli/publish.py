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
from setpoint.cli.orders import argument
from setpoint.cli.output import complain
from setpoint_adapters.files.lines import read_lines
from setpoint_adapters.files.text import name_of
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused, decode_event
from setpoint_schemas.events import Event
from setpoint_schemas.plain import counted
from setpoint_schemas.values import Positive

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
            metavar="TIMES", help="Keep the events' pace, this many times as fast, and move each ts to the present."
        ),
    ] = None,
) -> None:
    """Send events to Kafka. A bad line is named and skipped, and the exit status is then 1.

    What workers write for themselves, such as the ticks in a recording, is left out.

    Example: setpoint publish yesterday.jsonl.gz --speed 10 --prefix staging
    """
    from setpoint_adapters.wiring import open_bus

    signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's own could not end a read that blocks.
    pace = None if speed is None else _Pace(argument("--speed", speed, Positive))
    lines = read_lines(log)
    first = list(islice(lines, 1))  # A file that cannot be read is named before any topic is made.
    async with open_bus(settings) as bus:
        sender = _Sender(bus, pace)
        await sender.send(log, chain(first, lines))
    left_out = f"; left out {sender.left_out} that only workers write" if sender.left_out else ""
    print(f"published {counted(sender.sent, 'event')} to {bus.topics.events}{left_out}")
    if sender.bad:
        raise Exit(1)


class _Pace:
    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._origin: tuple[float, float] | None = None

    def moved(self, event: Event) -> Event:
        first_ts, started = self._origin = self._origin or (event.ts, time.time())
        return replace(event, ts=max(0.0, started + (event.ts - first_ts) / self._speed))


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
                if event := self._decoded(line, f"{name_of(log)}: line {number}"):
                    await self._add(event, len(line))
                if self._batch_bytes > MAX_BATCH_BYTES or _idle(log):
                    await self._flush()
        except Refused:
            await self._flush()  # All the lines before damage in a file are sent, however they fall into batches.
            raise
        await self._flush()

    def _decoded(self, line: bytes, where: str) -> Event | None:
        try:
            event = decode_event(line)
        except Refused as error:
            complain(f"{where}: {error}")
            self.bad += 1
            return None
        self.left_out += event.from_worker
        return None if event.from_worker else event

    async def _add(self, event: Event, size: int) -> None:
        if self._pace and (event := self._pace.moved(event)).ts > time.time():
            await self._flush()
            await self._bus.clock.sleep(event.ts - time.time())
        self._batch.append(event)
        self._batch_bytes += size

    async def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        await self._bus.publish(batch)
        self.sent += len(batch)


def _idle(log: Path) -> bool:
    """Whether the next line may be long in coming."""
    return not select.select([0], [], [], 0)[0] if log == Path("-") else log.is_fifo()
