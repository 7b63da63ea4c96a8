"""Asks a custom policy on its beat, and takes in its answers."""

from copy import deepcopy

from msgspec import Struct

from setpoint.core.apps.deployment import Deployment
from setpoint.core.base.policy_call import Context, PolicyCall
from setpoint.core.base.tick_context import TickContext
from setpoint.core.base.timing import next_interval
from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.custom import CustomPolicy
from setpoint.core.policies.custom_state import thaw
from setpoint_schemas.conditions import Condition
from setpoint_schemas.messages import PolicyAnswer
from setpoint_schemas.policies import CustomSpec

_LOST_AFTER_S = 10.0  # Past the policy's own time-out: the worker that was asked has died.
_NOTHING = Reading(None, None, 0.0, 0.0, None, {}, 0, False)


class CustomPolicyCaller(Struct):
    spec: CustomSpec
    app: str
    deployment: str | None  # None when it decides for the whole app.
    due: float
    call: int | None = None
    lost_at: float = 0.0
    failure: Condition | None = None

    def ask(self, deployments: list[Deployment], tick: TickContext) -> None:
        now = tick.now
        if (due := self.due if self.call is None else max(self.due, self.lost_at)) > now:
            tick.requeue_at(due)
            return
        contexts = {each.name: self._context(each, now) for each in deployments}
        if not any(context.measured for context in contexts.values()):
            return  # The deployments' own beats bring us back here once there is something to show.
        spec = self.spec
        self.call, self.lost_at = tick.next_seq(), now + spec.timeout + _LOST_AFTER_S
        self.due = next_interval(self.due if now - self.due < spec.interval else now, spec.interval, now)
        tick.requeue_at(self.due)
        tick.call_policy(PolicyCall(self.app, self.deployment, self.call, spec.name, spec.timeout, contexts))

    def hear(self, answer: PolicyAnswer, deployments: list[Deployment], now: float) -> bool:
        """Returns whether it was the answer awaited."""
        if answer.call != self.call:
            return False
        self.call = None
        if answer.error is not None:
            message = f"Policy {self.spec.name} changed nothing, because {answer.error}."
            self.failure = Condition("PolicyFailed", self.failure.since if self.failure else now, message)
            return True
        self.failure = None
        for deployment in deployments:
            policy = _custom(deployment)
            policy.state = answer.states.get(deployment.name, b"")
            if deployment.name in answer.replicas:
                policy.answer = answer.replicas[deployment.name]
                deployment.goal.advisor.due = deployment.due = now
        return True

    def _context(self, deployment: Deployment, now: float) -> Context:
        goal, spec, fact = deployment.goal, deployment.spec, deployment.control.fact()
        reading = goal.read(spec, deployment.signals, fact, now) or _NOTHING
        inputs = goal.inputs(spec, reading, fact, now)
        measured = [name for name in ("load", "rate", *reading.gauges) if reading.measure(name) is not None]
        return Context(
            app=self.app,
            deployment=deployment.name,
            now=now,
            target=inputs.target,
            ready=inputs.ready,
            ongoing=reading.ongoing,
            queued=reading.queued,
            rate=reading.rate.seen if reading.rate else 0.0,
            gauges={name: gauge.seen for name, gauge in reading.gauges.items()},
            measured=frozenset(measured),
            min_replicas=inputs.min_replicas,
            max_replicas=inputs.max_replicas,
            params=deepcopy(self.spec.params),
            state=thaw(_custom(deployment).state),
        )


def _custom(deployment: Deployment) -> CustomPolicy:
    policy = deployment.goal.advisor.policy
    assert isinstance(policy, CustomPolicy)
    return policy
