"""The deployments and pools that a spec describes, or that a command acts on."""

from typing import Any

from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import Command, ConfigUpdate, DeploymentCommand, Scale
from setpoint_schemas.ports.platform import Watched, WatchedDeployment, WatchedPool
from setpoint_schemas.values import Control


def watched_in(accepted: AcceptedSpec) -> list[Watched]:
    if accepted.pool:
        return [WatchedPool(accepted.owner)]
    apps = (app for app in (accepted.retiring, accepted.app) if app)
    deployments = {name: spec for app in apps for name, spec in app.deployments.items()}
    return [
        WatchedDeployment(accepted.owner, name, spec.workload, spec.control, bool(spec.config), spec.mode == "shadow")
        for name, spec in deployments.items()
    ]


def target_of(command: Command) -> Watched:
    """Returns the target as the command describes it, since its spec may not have been read yet, or be gone."""
    if not isinstance(command, DeploymentCommand):
        return WatchedPool(command.owner)
    control: Control = "count" if isinstance(command, Scale | ConfigUpdate) else "replicas"
    return WatchedDeployment(command.app, command.deployment, command.workload, control)


def name_of(watched: Watched) -> str:
    return watched.pool if isinstance(watched, WatchedPool) else f"{watched.app}/{watched.deployment}"


def owner_fields(watched: Watched) -> dict[str, Any]:
    """Returns the fields that address an event to this deployment or pool."""
    if isinstance(watched, WatchedPool):
        return {"pool": watched.pool}
    return {"app": watched.app, "deployment": watched.deployment}
