"""Requests calls of a custom policy at its interval, and passes the answers to the deployments."""

from copy import deepcopy

from msgspec import Struct

from setpoint.core.apps.deployment import Deployment
from setpoint.core.base.policy_call import Context, PolicyCall
from setpoint.core.base.tick_context import TickContext
from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.custom import CustomPolicy
from setpoint.core.policies.custom_state import thaw
from setpoint_schemas.conditions import Condition
from setpoint_schemas.messages import PolicyAnswer
from setpoint_schemas.policies import CustomSpec

_LOST_AFTER_S = 10.0  # A call that is this far past its time-out was lost with its worker.
_NOTHING_MEASURED = Reading(None, None, 0.0, 0.0, None, {}, 0, False)


class CustomPolicyCaller(Struct):
    """The calls of one custom policy. They run outside the core, one at a time, and each is answered by an event."""

    spec: CustomSpec
    app: str
    deployment: str | None  # None for a policy that decides for the whole app.
    due: float
    call: int | None = None  # The number of the call that awaits its answer.
    lost_at: float = 0.0
    failure: Condition | None = None
    delay: Condition | None = None  # Set while calls go unanswered.

    def request(self, deployments: list[Deployment], tick: TickContext) -> None:
        now = tick.now
        if (due := self.due if self.call is None else max(self.due, self.lost_at)) > now:
            tick.requeue_at(due)
            return
        contexts = {each.name: self._context(each, now) for each in deployments}
        if not any(context.measured for context in contexts.values()):
            return  # The deployments' own ticks lead here again, once there is something to show the policy.
        spec = self.spec
        if self.call is not None:
            message = f"Calls of policy {spec.name} wait for one of the worker's threads, or were lost with a worker."
            self.delay = self.delay or Condition("PolicyDelayed", now, message)
        self.call, self.lost_at = tick.next_seq(), now + spec.timeout + _LOST_AFTER_S
        self.due = tick.next_interval(self.due if now - self.due < spec.interval else now, spec.interval)
        tick.requeue_at(self.due)
        tick.call_policy(PolicyCall(self.app, self.deployment, self.call, spec.name, spec.timeout, contexts))

    def on_answer(self, answer: PolicyAnswer, deployments: list[Deployment], now: float) -> bool:
        """Records the answer to the last call, and ignores any other. Returns whether it calls for a tick."""
        if answer.call != self.call:
            return False
        self.call = self.delay = None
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
                deployment.resolver.recommender.due = deployment.due = now
        return True

    def _context(self, deployment: Deployment, now: float) -> Context:
        resolver, spec, fact = deployment.resolver, deployment.spec, deployment.controller.fact()
        reading = resolver.collect(spec, deployment.sources, fact, now) or _NOTHING_MEASURED
        inputs = resolver.policy_input(spec, deployment.sources, reading, fact, now)
        measured = [name for name in ("load", "rate", *reading.gauges) if reading.measure(name) is not None]
        return Context(
            app=self.app,
            deployment=deployment.name,
            now=now,
            target=inputs.target,
            ready=inputs.ready,
            ongoing=reading.ongoing,
            queued=reading.queued,
            rate=reading.rate.reported if reading.rate else 0.0,
            gauges={name: gauge.reported for name, gauge in reading.gauges.items()},
            measured=frozenset(measured),
            min_replicas=inputs.min_replicas,
            max_replicas=inputs.max_replicas,
            params=deepcopy(self.spec.params),
            state=thaw(_custom(deployment).state),
        )


def _custom(deployment: Deployment) -> CustomPolicy:
    policy = deployment.resolver.recommender.policy
    assert isinstance(policy, CustomPolicy)
    return policy
