"""An actuator's own allow-list and caps, which hold whatever a spec or a command says."""

from fnmatch import fnmatchcase

from msgspec import Struct

from setpoint.actuators.watched import target_of
from setpoint_schemas import Refused
from setpoint_schemas.commands import Command, InstanceLaunch, ReplicaStart, Scale
from setpoint_schemas.events import InstanceStatus, ScaleObserved
from setpoint_schemas.ports.platform import Platform


class OverCap(Refused):
    """A command would take a deployment or a pool above the actuator's cap."""


class Limits(Struct, frozen=True, kw_only=True):
    """What one actuator may touch. `owners` holds patterns such as `chat-*`. A cap is for one deployment or pool."""

    owners: tuple[str, ...] = ("*",)
    max_replicas: int | None = None
    max_instances: int | None = None

    def allows(self, owner: str) -> bool:
        return any(fnmatchcase(owner, pattern) for pattern in self.owners)

    async def check(self, command: Command, platform: Platform, now: float) -> None:
        """Raises `OverCap` if the command passes a cap. A command that adds nothing always passes."""
        cap = self.max_instances if isinstance(command, InstanceLaunch) else self.max_replicas
        if cap is None or not isinstance(command, Scale | ReplicaStart | InstanceLaunch):
            return
        if isinstance(command, Scale) and command.replicas <= cap:
            return
        seen = await platform.observe(target_of(command), now)
        live = set(seen.inventory or ())
        match command:
            case Scale():
                before = sum(each.replicas for each in seen.reports if isinstance(each, ScaleObserved))
                after, noun = command.replicas, "replicas"
            case ReplicaStart():
                before, after, noun = len(live), len(live | {command.replica}), "replicas"
            case InstanceLaunch():
                instances = (each for each in seen.reports if isinstance(each, InstanceStatus))
                others = live - {each.cloud_id for each in instances if each.request_id == command.request_id}
                before, after, noun = len(live), len(others) + sum(command.shape.values()), "instances"
        if after > max(cap, before):
            raise OverCap(f"that would make {after} {noun}, and the actuator's --max-{noun} is {cap}")
