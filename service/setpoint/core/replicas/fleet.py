"""The replicas of a deployment under `control: replicas`."""

from collections.abc import Callable

from msgspec import Struct

from setpoint.core.turn import Turn
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.events import Event
from setpoint_schemas.replica_status import FleetStatus
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact


class Fleet(Struct, tag="replicas"):
    app: str
    deployment: str
    created_at: float

    def __contains__(self, replica: str) -> bool:
        """Whether this is a live replica. Asked for each metric."""
        return False

    @property
    def empty(self) -> bool:
        """Nothing is left to stop or to give back."""
        return True

    def fact(self) -> Fact:
        """Live and ready replicas, in constant time. Null before any report or inventory has come."""
        return Fact(replicas=None, ready=None, observed_at=None)

    def check(self, spec: DeploymentSpec) -> None:
        """Raise `Refused` if this spec may not follow the earlier ones. The message starts with the field's name."""

    def apply(self, spec: DeploymentSpec, now: float) -> None:
        """Called for every accepted spec, the first included."""

    def fold(self, event: Event, spec: DeploymentSpec, now: float) -> bool:
        """Returns whether it calls for a tick. Repeated and outdated reports have been filtered out."""
        return False

    def decide(self, spec: DeploymentSpec, target: int | None, load_of: Callable[[str], float], turn: Turn) -> None:
        """With no target (shadow mode, or recovery before any report), send no command and time nothing out."""

    def retire(self, spec: DeploymentSpec, turn: Turn) -> None:
        """Takes the place of `decide` once the deployment is dropped or deleted, until it is `empty`."""

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        return []

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]:
        return []

    def status(self, spec: DeploymentSpec) -> FleetStatus:
        return FleetStatus(version=spec.version)
