"""`setpoint record`."""

import gzip
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

from typer import Option

from setpoint.cli.connection import connects
from setpoint.cli.output import complain
from setpoint_adapters.settings import Settings

if TYPE_CHECKING:
    from setpoint_adapters.bus import Bus


@connects
async def record(
    settings: Settings,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Instead of stdout. A name in .gz is compressed.")
    ] = None,
    topic: Annotated[
        Literal["events", "commands", "specs", "rejected"], Option(help="Any but events is copied as it stands.")
    ] = "events",
) -> None:
    """Copy all that a topic holds now, as JSON Lines. The events replay to the commands that were sent.

    Example: setpoint record -o incident.jsonl.gz
    """
    from setpoint_adapters.wiring import open_bus

    async with open_bus(settings, create=False) as bus:
        lines = _events(bus) if topic == "events" else _verbatim(bus, getattr(bus.topics, topic))
        with _opened(output) as stream:
            async with aclosing(lines):
                async for line in lines:
                    stream.write(line + b"\n")


async def _events(bus: "Bus") -> AsyncGenerator[bytes]:
    from setpoint.worker.recording import recording

    held = await bus.log.offsets(bus.topics.events)
    if any(offsets.start for offsets in held.values()):
        complain("retention has removed the oldest events, so a replay needs --spec, and may decide otherwise at first")
    async with aclosing(recording(bus, held)) as lines:
        async for line in lines:
            yield line


async def _verbatim(bus: "Bus", topic: str) -> AsyncGenerator[bytes]:
    from setpoint_adapters.bus import read_to_end

    async with aclosing(read_to_end(bus.log, topic)) as records:
        async for each in records:
            if each.value:
                yield each.value


@contextmanager
def _opened(output: Path | None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if output is None or output == Path("-"):
        yield sys.stdout.buffer
        return
    with gzip.GzipFile(output, "wb", compresslevel=6) if output.suffix == ".gz" else output.open("wb") as stream:
        yield stream
