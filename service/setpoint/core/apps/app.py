"""An app: deployments that are applied together, and the policies that span them."""

from msgspec import Struct

from setpoint.core.apps.allocator import allocator_for, compute_targets
from setpoint.core.apps.custom_calls import CustomPolicyCaller
from setpoint.core.apps.deployment import Deployment
from setpoint.core.apps.variants import VariantsAllocator
from setpoint.core.base import stored_names
from setpoint.core.base.tick_context import TickContext
from setpoint_schemas.events import ActuatorEvent, DeploymentEvent, Event
from setpoint_schemas.messages import PolicyAnswer
from setpoint_schemas.policies import AppPolicySpec, CustomSpec, VariantsSpec
from setpoint_schemas.specs import AppSpec

WHOLE_APP = ""


class App(Struct, tag="app", rename=stored_names.APP):
    name: str
    policy: AppPolicySpec | None = None
    deployments: dict[str, Deployment] = {}
    custom_callers: dict[str, CustomPolicyCaller] = {}  # By deployment, or under WHOLE_APP.
    deleting: bool = False
    variants: VariantsAllocator | None = None

    @property
    def gone(self) -> bool:
        """Whether the app was deleted, and nothing is left to stop."""
        return self.deleting and not self.deployments

    def apply(self, spec: AppSpec, now: float) -> None:
        self.policy, self.deleting = spec.policy, False
        if isinstance(spec.policy, VariantsSpec):
            self.variants = self.variants or VariantsAllocator(spec.policy.level)
            self.variants.apply(spec.policy.level, spec)
        else:
            self.variants = None
        for name, wanted in spec.deployments.items():
            policy = spec.policy if isinstance(spec.policy, CustomSpec) else wanted.policy
            if self.variants and self.variants.includes(name):
                policy = self.variants.level
            if deployment := self.deployments.get(name):
                deployment.apply(wanted, policy, now)
            else:
                self.deployments[name] = Deployment.new(self.name, name, wanted, policy, now)
        self._retire([name for name in self.deployments if name not in spec.deployments], now)
        self.custom_callers = {scope: self._caller(scope, each, now) for scope, each in _custom_policies(spec).items()}

    def delete(self, now: float) -> None:
        self.policy, self.variants, self.custom_callers, self.deleting = None, None, {}, True
        self._retire(list(self.deployments), now)

    def fold(self, event: Event, now: float) -> bool:
        """Records an event other than a metric, and returns whether it calls for a tick."""
        if isinstance(event, PolicyAnswer):
            caller = self.custom_callers.get(event.deployment or WHOLE_APP)
            return caller is not None and caller.on_answer(event, self._deployments_of(caller), now)
        assert isinstance(event, DeploymentEvent | ActuatorEvent)
        deployment = self.deployments[event.deployment or ""]
        if urgent := deployment.fold(event, now):
            deployment.due = min(deployment.due, now)
        return urgent

    def decide(self, app_tick: TickContext) -> bool:
        """Decides for each deployment that is due. Returns whether the app's record in the specs topic has changed."""
        allocator = self.policy and (self.variants or allocator_for(self.policy))
        allocated = compute_targets(allocator, self.deployments, app_tick) if allocator else {}
        changed = False
        for name, deployment in list(self.deployments.items()):
            if name in allocated:
                changed |= deployment.reconcile(allocated[name])
            elif deployment.due <= app_tick.now:
                tick = deployment.start_tick(app_tick)
                if not deployment.retiring:
                    deployment.compute_target(tick)
                    changed |= deployment.reconcile(tick)
                elif deployment.retire(tick):
                    del self.deployments[name]
                    changed = True
                    continue
            app_tick.requeue_at(deployment.due)
        for caller in self.custom_callers.values():
            caller.request(self._deployments_of(caller), app_tick)
        return changed

    def _retire(self, names: list[str], now: float) -> None:
        for name in names:
            self.deployments[name].retiring, self.deployments[name].due = True, now

    def _caller(self, scope: str, spec: CustomSpec, now: float) -> CustomPolicyCaller:
        known = self.custom_callers.get(scope)
        return known if known and known.spec == spec else CustomPolicyCaller(spec, self.name, scope or None, due=now)

    def _deployments_of(self, caller: CustomPolicyCaller) -> list[Deployment]:
        if caller.deployment is not None:
            return [self.deployments[caller.deployment]]
        return [deployment for deployment in self.deployments.values() if not deployment.retiring]


def _custom_policies(spec: AppSpec) -> dict[str, CustomSpec]:
    """The custom policies by scope. An app's own takes the place of its deployments' policies."""
    if isinstance(spec.policy, CustomSpec):
        return {WHOLE_APP: spec.policy}
    return {name: each.policy for name, each in spec.deployments.items() if isinstance(each.policy, CustomSpec)}
