"""Two deployments that name one workload would undo each other's scaling for ever, so neither may scale it."""

from collections.abc import Iterable

from setpoint.actuators.watched import name_of
from setpoint_schemas import Refused
from setpoint_schemas.ports.platform import Platform, Watched


class WorkloadConflicts:
    """Knows which workload each deployment scales, and refuses to scale one that two deployments name."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._scaled: dict[str, dict[str, str | None]] = {}  # By owner, then by deployment.

    def record(self, owner: str, served: Iterable[Watched]) -> None:
        self._scaled[owner] = {name_of(each): self._platform.scales(each) for each in served}
        if not self._scaled[owner]:
            del self._scaled[owner]

    def check(self, watched: Watched) -> None:
        if (scaled := self._platform.scales(watched)) is None:
            return
        scalers = {name for owned in self._scaled.values() for name, other in owned.items() if other == scaled}
        if other := min(scalers - {name_of(watched)}, default=None):
            raise Refused(f"{scaled} is also the workload of {other}; delete one of them, or give it mode: shadow")
