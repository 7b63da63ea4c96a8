"""What the shards of one assignment share."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from setpoint.core.policies.context import PolicyCall
from setpoint_adapters.bus import Bus
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.ports import Consumer, Store
from setpoint_schemas.topics import partition_of


class Services(Struct, frozen=True):
    bus: Bus
    store: Store
    consumer: Consumer
    specs: Callable[[], Awaitable[Mapping[str, AcceptedSpec]]]
    ask: Callable[[PolicyCall], None]

    async def specs_of(self, partition: int) -> list[AcceptedSpec]:
        specs = (await self.specs()).values()
        return [each for each in specs if partition_of(each.owner, self.bus.partitions) == partition]
