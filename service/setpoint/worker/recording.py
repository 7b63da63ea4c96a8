"""The events topic as the workers folded it, in the form that `setpoint replay` takes."""

import heapq
from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack, aclosing, suppress

import msgspec
from msgspec.structs import replace

from setpoint.worker.routing import Router
from setpoint_adapters.bus import Bus, read_to_end
from setpoint_schemas import encode
from setpoint_schemas.events import Event
from setpoint_schemas.ports import Record
from setpoint_schemas.rejected import Rejected
from setpoint_schemas.signing import Keyring


async def recording(bus: Bus, held: Mapping[int, range]) -> AsyncGenerator[bytes]:
    """Yields a line for each event at these offsets, in order of time."""
    # The workers' own rejections are used, so a recording needs no signing key and outlasts a change of keys.
    rejected_at = await _rejections(bus)
    routers = {partition: Router(replace(bus, keyring=Keyring()), partition) for partition in held}
    async with aclosing(_merged(bus, held)) as records:
        async for record in records:
            router, at = routers[record.partition], record.timestamp / 1000
            if rejected_at.get((record.partition, record.offset), -1) >= at:
                router.clock = max(router.clock, at)
            elif isinstance(event := router.route(record), Event):
                place = {"at": router.clock, "partition": record.partition}
                origin = {} if router.first_at is None else {"first_at": router.first_at}
                yield encode(msgspec.to_builtins(event) | place | origin)


async def _rejections(bus: Bus) -> dict[tuple[int, int], float]:
    """Returns the time of each rejection by partition and offset. The events topic may have been made anew since."""
    found: dict[tuple[int, int], float] = {}
    async for record in read_to_end(bus.log, bus.topics.rejected):
        with suppress(ValueError, RecursionError):
            rejected = msgspec.json.decode(record.value or b"", type=Rejected)
            if rejected.topic == bus.topics.events:
                found |= {(rejected.partition, offset): rejected.ts for offset in (*rejected.omitted, rejected.offset)}
    return found


async def _merged(bus: Bus, held: Mapping[int, range]) -> AsyncGenerator[Record]:
    heads: list[tuple[int, int, Record]] = []

    async def advance(partition: int) -> None:
        if record := await anext(streams[partition], None):
            heapq.heappush(heads, (record.timestamp, partition, record))

    async with AsyncExitStack() as stack:
        streams = {
            partition: await stack.enter_async_context(aclosing(_read(bus, partition, offsets)))
            for partition, offsets in held.items()
            if offsets
        }
        for partition in streams:
            await advance(partition)
        while heads:
            _, partition, record = heapq.heappop(heads)
            yield record
            await advance(partition)


async def _read(bus: Bus, partition: int, offsets: range) -> AsyncGenerator[Record]:
    async with bus.log.read(bus.topics.events, {partition: offsets.start}) as reader:
        while await reader.position(partition) < offsets.stop:
            for record in (await reader.poll(1)).get(partition, ()):
                if record.offset < offsets.stop:
                    yield record
