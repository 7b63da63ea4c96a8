"""Runs a deployment's policy on its beat, and holds its advice to the rules that are true under every policy."""

from math import inf

from msgspec import Struct

from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.base.timing import next_interval
from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation
from setpoint.core.policies.registry import AnyPolicy, keeps_memory, new_policy
from setpoint_schemas.policies import CustomSpec, DeploymentPolicySpec


class Recommender(Struct):
    spec: DeploymentPolicySpec | None
    policy: AnyPolicy
    due: float  # Infinite while no source is fresh: the next metric wakes it.
    advised_at: float = -inf
    reading: Reading | None = None
    advice: Recommendation | None = None
    blind_since: float = inf  # Sources are fresh, but do not report what the policy needs.

    @property
    def unanswered(self) -> bool:
        """A custom policy has had usable metrics and given no count, which is no fault of the sources."""
        usable = self.reading is not None and (self.reading.busy or self.reading.idle)
        return isinstance(self.spec, CustomSpec) and usable and self.advice is None

    def apply(self, spec: DeploymentPolicySpec | None, now: float) -> None:
        if not keeps_memory(self.spec, spec):
            self.policy, self.advice = new_policy(spec), None
        if spec != self.spec:
            self.spec, self.due = spec, now

    def advise(self, inputs: PolicyInput | None, tick: DeploymentTick) -> Recommendation | None:
        """There is no situation when no source is fresh."""
        policy: Policy = self.policy  # `apply` keeps it of the kind that takes this spec.
        if tick.gap_at > self.advised_at:
            policy.interrupt()
        self.advised_at = tick.now
        if inputs is None:
            self.reading, self.advice, self.due, self.blind_since = None, None, inf, inf
        else:
            self.reading, self.advice = inputs.reading, policy.advise(self.spec, inputs)
            self.due = next_interval(self.due, policy.interval_s(self.spec), tick.now)
            self.blind_since = min(self.blind_since, tick.now) if self.advice is None else inf
        if self.advice is None:
            policy.interrupt()
        return None if inputs is None else _guarded(self.advice, inputs, tick)


def _guarded(advice: Recommendation | None, inputs: PolicyInput, tick: DeploymentTick) -> Recommendation | None:
    reading, target = inputs.reading, inputs.target
    if advice is None:
        return None
    if advice.replicas < target and tick.in_grace_period and not inputs.cold:
        return Recommendation(target, advice.detail)
    if advice.replicas <= 0 and (target > 0 or inputs.cold) and not reading.idle:
        return Recommendation(1, f"{advice.detail}, but one stays until no work is measured")
    return advice
