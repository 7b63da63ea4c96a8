"""The deployments and pools that a spec describes, or that a command acts on."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import Command, ConfigUpdate, DeploymentCommand, Scale
from setpoint_schemas.ports.platform import Watched, WatchedDeployment, WatchedNodes, WatchedPool
from setpoint_schemas.values import Control


def watched_in(accepted: AcceptedSpec) -> list[Watched]:
    if accepted.pool:
        return [WatchedPool(accepted.owner)]
    if accepted.fixed_pool and accepted.fixed_pool.node_selector:
        return [WatchedNodes(accepted.owner, accepted.fixed_pool.node_selector)]
    return [watched for watched, _ in _deployments(accepted)]


class PoolMembers:
    """Which active deployments name each pool. Their Pods are the pool's own, and all others take from its capacity."""

    def __init__(self) -> None:
        self._by_app: dict[str, list[tuple[WatchedDeployment, str]]] = {}

    def record(self, accepted: AcceptedSpec) -> set[str]:
        """Returns the pools whose members may have changed."""
        before = self._by_app.pop(accepted.owner, [])
        if after := [(watched, pool) for watched, pool in _deployments(accepted) if pool and not watched.shadow]:
            self._by_app[accepted.owner] = after
        return {pool for _, pool in before + after} if before != after else set()

    def added_to(self, watched: Watched) -> Watched:
        if not isinstance(watched, WatchedNodes):
            return watched
        members = (each for app in sorted(self._by_app) for each, pool in self._by_app[app] if pool == watched.pool)
        return replace(watched, deployments=tuple(members))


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


def _deployments(accepted: AcceptedSpec) -> Iterator[tuple[WatchedDeployment, str | None]]:
    """Each deployment of an app, those that are still stopping included, with its pool."""
    apps = (app for app in (accepted.retiring, accepted.app) if app)
    for name, spec in {name: spec for app in apps for name, spec in app.deployments.items()}.items():
        shadow = spec.mode == "shadow"
        yield WatchedDeployment(accepted.owner, name, spec.workload, spec.control, bool(spec.config), shadow), spec.pool
