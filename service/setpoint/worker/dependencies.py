"""What the partition runners of one worker share."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from setpoint.core.base.policy_call import PolicyCall
from setpoint_adapters.bus import Bus
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.ports import Consumer, Store


class SpecsReader:
    """Reads the specs topic. Runners that ask together share one reading, but never one that had already begun."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._reading = asyncio.Lock()
        self._next: list[dict[str, AcceptedSpec]] = []  # Where the next reading to begin will leave its result.

    async def read(self) -> dict[str, AcceptedSpec]:
        result = self._next
        async with self._reading:
            if not result:
                self._next = []
                result.append(await self._bus.repair_specs())
        return result[0]


class Dependencies(Struct, frozen=True):
    bus: Bus
    store: Store
    consumer: Consumer
    specs: SpecsReader
    request_policy: Callable[[PolicyCall], None]
