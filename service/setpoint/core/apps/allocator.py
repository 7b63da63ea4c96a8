"""App policies that set the targets of several deployments together."""

from collections.abc import Mapping
from typing import Protocol

from setpoint.core.apps.deployment import Deployment
from setpoint.core.apps.ratio import RatioAllocator
from setpoint.core.base.tick_context import DeploymentTick, TickContext
from setpoint.core.target.resolver import TargetChange
from setpoint_schemas.policies import AppPolicySpec, RatioSpec


class Allocator(Protocol):
    """Turns what some deployments want, each on its own, into their targets."""

    def includes(self, deployment: str) -> bool:
        """Whether this allocator sets that deployment's target."""

    def allocate(
        self,
        members: Mapping[str, Deployment],
        wanted: Mapping[str, TargetChange | None],
        ticks: Mapping[str, DeploymentTick],
    ) -> Mapping[str, TargetChange | None]:
        """The target of each member. None, in `wanted` or in the result, leaves a target as it stands."""


def allocator_for(policy: AppPolicySpec | None) -> Allocator | None:
    return RatioAllocator(policy) if isinstance(policy, RatioSpec) else None


def compute_targets(
    allocator: Allocator, deployments: Mapping[str, Deployment], app_tick: TickContext
) -> dict[str, DeploymentTick]:
    """Sets the targets of all the allocator's members if any is due, and returns the ticks that they have started."""
    members = {name: each for name, each in deployments.items() if allocator.includes(name)}
    if all(each.due > app_tick.now for each in members.values()):
        return {}
    ticks = {name: each.start_tick(app_tick) for name, each in members.items()}
    starting = any(each.resolver.base is None for each in members.values())
    for step in (Deployment.first_target, Deployment.next_target) if starting else (Deployment.next_target,):
        wanted = {name: step(each, ticks[name]) for name, each in members.items()}
        changes = allocator.allocate(members, wanted, ticks)
        for name, member in members.items():
            if (change := changes[name]) is not None:
                member.set_target(change, ticks[name])
    return ticks
