"""Sending an operator's events, and learning what a worker made of them."""

import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from setpoint_adapters.bus import Bus, end_offsets
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Event
from setpoint_schemas.ports import Reader
from setpoint_schemas.rejected import Rejected

POLL_S = 0.05

Receipt = AcceptedSpec | Rejected


async def submit(bus: Bus, events: Sequence[Event], timeout_s: float) -> list[Receipt | None]:
    """One receipt for each event: None if no worker answered in time."""
    named = {name: replace(event, id=name) for event in events for name in [str(uuid.uuid4())]}
    receipts: dict[str, Receipt] = {}
    async with (
        bus.log.read(bus.topics.specs, await end_offsets(bus.log, bus.topics.specs)) as specs,
        bus.log.read(bus.topics.rejected, await end_offsets(bus.log, bus.topics.rejected)) as rejections,
    ):
        await bus.publish(named.values())
        with suppress(TimeoutError):
            async with bus.clock.timeout(timeout_s):
                while len(receipts) < len(named):
                    async for name, receipt in _receipts(specs, rejections):
                        if name in named:
                            receipts[name] = receipt
    return [receipts.get(name) for name in named]


async def _receipts(specs: Reader, rejections: Reader) -> AsyncIterator[tuple[str | None, Receipt]]:
    kinds: dict[type[Receipt], Reader] = {AcceptedSpec: specs, Rejected: rejections}
    for kind, reader in kinds.items():
        for records in (await reader.poll(POLL_S)).values():
            for record in records:
                try:
                    receipt: Receipt = msgspec.json.decode(record.value or b"", type=kind)
                except (ValueError, RecursionError):
                    continue
                names: Sequence[str | None] = receipt.causes if isinstance(receipt, AcceptedSpec) else [receipt.id]
                for name in names:
                    yield name, receipt
