"""What a platform (Kubernetes, a cloud) implements for the actuator loop."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event


class WatchedDeployment(Struct, frozen=True):
    app: str
    deployment: str
    workload: dict[str, Any]
    control: Literal["count", "replicas"] = "count"
    has_config: bool = False


class WatchedPool(Struct, frozen=True):
    pool: str


Watched = WatchedDeployment | WatchedPool


class Observation(Struct, frozen=True):
    """All that a platform sees of one deployment or pool.

    `inventory` names every live replica or instance. It is None when this platform is not the one that starts them.
    """

    reports: Sequence[Event] = ()
    inventory: Sequence[str] | None = None


class Platform(Protocol):
    """Acts and looks. Ordering, retries, limits, dry runs, signing and repeated reports are the loop's.

    Calls for different deployments and pools overlap. The commands of one come one at a time.
    """

    @property
    def commands(self) -> tuple[type[Command], ...]:
        """The kinds that it carries out. The rest are left to other actuators."""

    def serves(self, watched: Watched) -> bool:
        """Whether this deployment or pool is on this platform."""

    async def carry_out(self, command: Command) -> Sequence[Event]:
        """Act, and return what that revealed, such as `launch.failed`. The same command may come again.

        Raise `Refused` if trying again cannot help: the loop reports the failure. After any other error the
        loop tries again until the command expires.
        """

    async def observe(self, watched: Watched) -> Observation:
        """Look, and change nothing. Raise rather than return a part: an empty inventory means that all is gone."""

    async def watch(self, watched: Watched, changed: Callable[[], None]) -> None:
        """Call `changed` whenever `observe` may have news, until cancelled. By default there is only polling."""
        await asyncio.Event().wait()
