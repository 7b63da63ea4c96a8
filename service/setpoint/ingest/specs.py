"""The accepted specs, kept up to date."""

from contextlib import aclosing

from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.translator import LatencyLimits, Origin
from setpoint_adapters.retry import retry_forever
from setpoint_schemas.convert import suggest
from setpoint_schemas.ports import OffsetLost, Unreachable
from setpoint_schemas.specs import AppSpec, DeploymentSpec


class Specs:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._apps: dict[str, AppSpec] = {}
        self._loaded = False

    async def follow(self) -> None:
        newest = await retry_forever(self._bus.specs, self._bus.clock, errors=(Unreachable, OffsetLost))
        self._apps, self._loaded = {owner: each.app for owner, each in newest.items() if each.app}, True
        async with aclosing(self._bus.follow_specs()) as changes:
            async for accepted in changes:
                if accepted.app:
                    self._apps[accepted.owner] = accepted.app
                else:
                    self._apps.pop(accepted.owner, None)

    def deployments(self) -> dict[tuple[str, str], DeploymentSpec]:
        return {(app, name): spec for app, each in self._apps.items() for name, spec in each.deployments.items()}

    def deployment(self, app: str, name: str) -> DeploymentSpec | None:
        return self._apps[app].deployments.get(name) if app in self._apps else None

    def why_unknown(self, app: str, name: str) -> str | None:
        """Says why no spec names this deployment. Workers drop its metrics, and only their sender can warn of that."""
        if not self._loaded or self.deployment(app, name):
            return None
        if app not in self._apps:
            return f"no app named {app} has been applied; {suggest(app, self._apps)}"
        return f"{app} has no deployment named {name}; {suggest(name, self._apps[app].deployments)}"

    def latency_limits(self, origin: Origin) -> LatencyLimits:
        """The limits of the deployment's policy, or else of its app's. Most kinds of policy have none."""
        spec = self.deployment(origin.app, origin.deployment)
        policy = spec and (spec.policy or self._apps[origin.app].policy)
        return LatencyLimits(*(getattr(policy, name, None) for name in LatencyLimits.__struct_fields__))
