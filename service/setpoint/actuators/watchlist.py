"""What there is to watch, learned from the specs topic."""

from collections.abc import AsyncGenerator
from typing import Any

import structlog

from setpoint_adapters.bus import Bus, keep_newest
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import Command, ConfigUpdate, DeploymentCommand, Scale
from setpoint_schemas.ports import OffsetLost, Unreachable
from setpoint_schemas.ports.platform import Watched, WatchedDeployment, WatchedPool
from setpoint_schemas.values import Control

logger = structlog.get_logger()

_POLL_S = 5.0
_RETRY_S = 1.0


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
    """As the command itself describes it, since its spec may not have been read yet, or be gone."""
    if not isinstance(command, DeploymentCommand):
        return WatchedPool(command.owner)
    control: Control = "count" if isinstance(command, Scale | ConfigUpdate) else "replicas"
    return WatchedDeployment(command.app, command.deployment, command.workload, control)


def name_of(watched: Watched) -> str:
    return watched.pool if isinstance(watched, WatchedPool) else f"{watched.app}/{watched.deployment}"


def owner_fields(watched: Watched) -> dict[str, Any]:
    """Of an event about it."""
    if isinstance(watched, WatchedPool):
        return {"pool": watched.pool}
    return {"app": watched.app, "deployment": watched.deployment}


async def follow_specs(bus: Bus) -> AsyncGenerator[AcceptedSpec, None]:
    """The newest record of each owner, then each change, for ever."""
    trouble = None
    while True:
        try:
            ends = {partition: held.stop for partition, held in (await bus.log.offsets(bus.topics.specs)).items()}
            newest, trouble = await bus.specs(), None
            for accepted in newest.values():
                yield accepted
            async with bus.log.read(bus.topics.specs, ends) as reader:
                while True:
                    for records in (await reader.poll(_POLL_S)).values():
                        for changed in filter(None, (keep_newest(newest, record) for record in records)):
                            yield changed
        except (Unreachable, OffsetLost) as error:
            if str(error) != trouble:
                logger.warning("cannot read the specs; trying again", cause=str(error))
            trouble = str(error)
            await bus.clock.sleep(_RETRY_S)
