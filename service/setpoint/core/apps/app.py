"""An app: deployments that are applied together, and the policies that span them."""

from msgspec import Struct

from setpoint.core.apps.custom_calls import CustomPolicyCaller
from setpoint.core.apps.deployment import Deployment
from setpoint.core.apps.ratio import paired
from setpoint.core.base.tick_context import DeploymentTick, TickContext
from setpoint.core.engine.admission import about_deployment
from setpoint.core.engine.record_size import check_record_size
from setpoint_schemas.events import ActuatorEvent, DeploymentEvent, Event
from setpoint_schemas.messages import PolicyAnswer
from setpoint_schemas.policies import AppPolicySpec, CustomSpec, RatioSpec
from setpoint_schemas.specs import AppSpec

WHOLE_APP = ""


class App(Struct, tag="app"):
    name: str
    policy: AppPolicySpec | None = None
    deployments: dict[str, Deployment] = {}
    consultations: dict[str, CustomPolicyCaller] = {}  # By deployment, or under WHOLE_APP.
    deleting: bool = False

    @property
    def gone(self) -> bool:
        return self.deleting and not self.deployments

    def check(self, spec: AppSpec) -> None:
        for name, wanted in spec.deployments.items():
            if deployment := self.deployments.get(name):
                with about_deployment(name):
                    deployment.check(wanted)
        check_record_size(spec, self.deployments)

    def apply(self, spec: AppSpec, now: float) -> None:
        self.policy, self.deleting = spec.policy, False
        for name, wanted in spec.deployments.items():
            policy = spec.policy if isinstance(spec.policy, CustomSpec) else wanted.policy
            if deployment := self.deployments.get(name):
                deployment.apply(wanted, policy, now)
            else:
                self.deployments[name] = Deployment.new(self.name, name, wanted, policy, now)
        self._retire([name for name in self.deployments if name not in spec.deployments], now)
        self.consultations = {scope: self._consultation(scope, each, now) for scope, each in _custom(spec).items()}

    def delete(self, now: float) -> None:
        self.policy, self.consultations, self.deleting = None, {}, True
        self._retire(list(self.deployments), now)

    def fold(self, event: Event, now: float) -> bool:
        """Returns whether it calls for a tick."""
        if isinstance(event, PolicyAnswer):
            consultation = self.consultations.get(event.deployment or WHOLE_APP)
            return consultation is not None and consultation.hear(event, self._advised_by(consultation), now)
        assert isinstance(event, DeploymentEvent | ActuatorEvent)
        deployment = self.deployments[event.deployment or ""]
        if urgent := deployment.fold(event, now):
            deployment.due = min(deployment.due, now)
        return urgent

    def decide(self, tick: TickContext) -> bool:
        """Returns whether the record of its accepted spec has changed."""
        pair = self._aim_pair(self.policy, tick) if isinstance(self.policy, RatioSpec) else {}
        changed = False
        for name, deployment in list(self.deployments.items()):
            if name in pair:
                changed |= deployment.act(pair[name])
            elif deployment.due <= tick.now:
                own = deployment.begin(tick)
                if not deployment.retiring:
                    deployment.aim(own)
                    changed |= deployment.act(own)
                elif deployment.retire(own):
                    del self.deployments[name]
                    changed = True
                    continue
            tick.requeue_at(deployment.due)
        for consultation in self.consultations.values():
            consultation.ask(self._advised_by(consultation), tick)
        return changed

    def _aim_pair(self, ratio: RatioSpec, tick: TickContext) -> dict[str, DeploymentTick]:
        """When either of the two is due, both take a turn, and their targets are set together."""
        pair = {name: each for name, each in self.deployments.items() if name in (ratio.numerator, ratio.denominator)}
        if all(each.due > tick.now for each in pair.values()):
            return {}
        ticks = {name: each.begin(tick) for name, each in pair.items()}
        starting = any(each.goal.base is None for each in pair.values())
        for step in (Deployment.start, Deployment.propose) if starting else (Deployment.propose,):
            proposals = {name: step(each, ticks[name]) for name, each in pair.items()}
            proposals |= paired(ratio, pair, proposals, ticks[ratio.numerator].in_grace_period)
            for name, proposal in proposals.items():
                if proposal is not None:
                    pair[name].set_target(proposal, ticks[name])
        return ticks

    def _retire(self, names: list[str], now: float) -> None:
        for name in names:
            self.deployments[name].retiring, self.deployments[name].due = True, now

    def _consultation(self, scope: str, spec: CustomSpec, now: float) -> CustomPolicyCaller:
        known = self.consultations.get(scope)
        return known if known and known.spec == spec else CustomPolicyCaller(spec, self.name, scope or None, due=now)

    def _advised_by(self, consultation: CustomPolicyCaller) -> list[Deployment]:
        if consultation.deployment is not None:
            return [self.deployments[consultation.deployment]]
        return [deployment for deployment in self.deployments.values() if not deployment.retiring]


def _custom(spec: AppSpec) -> dict[str, CustomSpec]:
    """An app's own custom policy takes the place of its deployments' policies."""
    if isinstance(spec.policy, CustomSpec):
        return {WHOLE_APP: spec.policy}
    return {name: each.policy for name, each in spec.deployments.items() if isinstance(each.policy, CustomSpec)}
