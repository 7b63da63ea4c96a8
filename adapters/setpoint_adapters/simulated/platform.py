"""The simulated cloud as the actuator loop sees it."""

from collections.abc import Callable, Sequence

from setpoint_adapters.simulated.cloud import Cloud
from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event
from setpoint_schemas.ports import Clock
from setpoint_schemas.ports.platform import Observation, Platform, Watched

_WATCH_EVERY_S = 1.0


class Simulated(Platform):
    def __init__(self, cloud: Cloud, clock: Clock) -> None:
        self._cloud = cloud
        self._clock = clock

    def serves(self, watched: Watched) -> bool:
        return True

    async def carry_out(self, command: Command, now: float) -> Sequence[Event]:
        return self._cloud.carry_out(command, now)

    async def observe(self, watched: Watched, now: float) -> Observation:
        return self._cloud.observe(watched, now)

    async def watch(self, watched: Watched, changed: Callable[[], None]) -> None:
        while True:
            await self._clock.sleep(_WATCH_EVERY_S)
            changed()
