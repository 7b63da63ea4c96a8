"""Keeps a serving backend's settings in step with the spec."""

from msgspec import Struct

from setpoint.core.turn import Turn
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.events import CommandResult, ConfigObserved
from setpoint_schemas.replica_status import ConfigStatus
from setpoint_schemas.specs import DeploymentSpec


def check_config(old: DeploymentSpec | None, new: DeploymentSpec) -> None:
    """Raise `Refused` for a change that the backend cannot honour. The message starts with the field's name."""


class ConfigSync(Struct):
    def fold(self, event: ConfigObserved | CommandResult, spec: DeploymentSpec, now: float) -> bool:
        """Returns whether it calls for a tick."""
        return False

    def decide(self, spec: DeploymentSpec, turn: Turn) -> None:
        """Called on each of the deployment's turns, except in shadow mode: be quick when there is nothing to do."""

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        return []

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]:
        return []

    def status(self, spec: DeploymentSpec) -> ConfigStatus | None:
        return None
