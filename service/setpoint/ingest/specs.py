"""The accepted specs, kept up to date."""

from contextlib import aclosing

from setpoint.actuators.watchlist import follow_specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.foreign.meter import Origin
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.specs import AppSpec, DeploymentSpec


class Specs:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._apps: dict[str, AppSpec] = {}

    async def follow(self) -> None:
        async with aclosing(follow_specs(self._bus)) as changes:
            async for accepted in changes:
                if accepted.app:
                    self._apps[accepted.owner] = accepted.app
                else:
                    self._apps.pop(accepted.owner, None)

    def deployments(self) -> set[tuple[str, str]]:
        return {(app, name) for app, each in self._apps.items() for name in each.deployments}

    def deployment(self, app: str, name: str) -> DeploymentSpec | None:
        return self._apps[app].deployments.get(name) if app in self._apps else None

    def max_wait(self, origin: Origin) -> float | None:
        spec = self.deployment(origin.app, origin.deployment)
        return spec.policy.max_wait if spec and isinstance(spec.policy, PredictiveSpec) else None
