"""What a platform (Kubernetes, a cloud) implements for the actuator loop."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event
from setpoint_schemas.values import Control, Opaque


class WatchedDeployment(Struct, frozen=True):
    """What a platform needs to know of a deployment in order to observe it."""

    app: str
    deployment: str
    workload: Opaque
    control: Control = "count"
    has_config: bool = False
    shadow: bool = False


class WatchedPool(Struct, frozen=True):
    pool: str


class WatchedNodes(WatchedPool, frozen=True):
    """A fixed pool that takes its capacity from the nodes that a selector matches, with its active deployments."""

    node_selector: str
    deployments: tuple[WatchedDeployment, ...] = ()


Watched = WatchedDeployment | WatchedPool


class Observation(Struct, frozen=True):
    """All that a platform sees of one deployment or pool.

    `inventory` names every live replica or instance. It is None under `control: count`, or if some are out of sight.
    `error` says why a part that the rest does not depend on, such as the config, is missing.
    `drain_warning` says why stopping a replica would cut requests off.
    """

    reports: Sequence[Event] = ()
    inventory: Sequence[str] | None = None
    error: str | None = None
    drain_warning: str | None = None


class Platform(Protocol):
    """Carries out commands, and observes what runs.

    The actuator loop does the rest: ordering, retries, limits, dry runs, signing and repeated reports. The commands of
    one deployment or pool come one at a time; all other calls may overlap. `now` is the `ts` of the events that a call
    returns.
    """

    def serves(self, watched: Watched) -> bool:
        """Whether this deployment or pool is on this platform. If so, all its commands come here."""

    def selects_nodes(self) -> bool:
        """Whether `observe` and `watch` take `WatchedNodes`. If not, such a pool is left to other actuators."""
        return False

    def scales(self, watched: Watched) -> str | None:
        """The full name of what its `scale` commands would change, if another deployment could name that too."""
        return None

    async def carry_out(self, command: Command, now: float) -> Sequence[Event]:
        """Act, and return what that revealed, such as `launch.failed`. The same command may come again.

        Raise `Refused` if trying again cannot help: the loop reports the failure. After any other error the loop
        tries again until the command expires, and later commands do not wait for it.
        """

    async def observe(self, watched: Watched, now: float) -> Observation:
        """Read the present state. Raise rather than return a part: an empty inventory means that all is gone."""

    async def watch(self, watched: Watched, changed: Callable[[], None]) -> None:
        """Call `changed` whenever `observe` may have news, until cancelled. By default there is only polling."""
        await asyncio.Event().wait()
