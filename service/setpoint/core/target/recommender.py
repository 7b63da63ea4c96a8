"""Runs a deployment's policy at its interval, and holds its recommendation to the rules that every policy obeys."""

from math import inf

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.sentence import Sentence
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation
from setpoint.core.policies.registry import AnyPolicy, keeps_memory, new_policy
from setpoint_schemas.policies import CustomSpec, DeploymentPolicySpec, HpaSpec


class Recommender(Struct, rename=stored_names.RECOMMENDER):
    """A policy with its settings, and what it last read and recommended."""

    spec: DeploymentPolicySpec | None
    policy: AnyPolicy
    due: float  # Infinite while no source is fresh, until the next metric makes the policy due.
    ran_at: float = -inf
    reading: Reading | None = None
    recommendation: Recommendation | None = None
    missing_signal_since: float = inf  # Sources are fresh, but do not report what the policy needs.
    unreported_since: float = inf  # Replicas are ready, but some metric that the spec names has no value.

    @property
    def awaiting_custom_policy(self) -> bool:
        """Whether a custom policy has had usable metrics and given no count, which is no fault of the sources."""
        usable = self.reading is not None and (self.reading.busy or self.reading.idle)
        return isinstance(self.spec, CustomSpec) and usable and self.recommendation is None

    @property
    def metrics(self) -> list[str]:
        """The metrics that the policy's spec names."""
        return [metric.name for metric in self.spec.metrics] if isinstance(self.spec, HpaSpec) else []

    @property
    def unreported(self) -> list[str]:
        """The named metrics that the last reading lacks."""
        if self.reading is None or not isinstance(self.spec, HpaSpec):
            return []
        return [name for name in self.metrics if self.reading.measure(name) is None]

    def apply(self, spec: DeploymentPolicySpec | None, now: float) -> None:
        if not keeps_memory(self.spec, spec):
            self.policy, self.recommendation = new_policy(spec), None
        if spec != self.spec:
            self.spec, self.due = spec, now

    def suspend(self, now: float) -> None:
        """Takes the place of `run` when no source is fresh."""
        self.policy.reset_windows()
        self.ran_at, self.due = now, inf
        self.missing_signal_since = self.unreported_since = inf
        self.reading = self.recommendation = None

    def run(self, inputs: PolicyInput, tick: DeploymentTick) -> Recommendation | None:
        policy: Policy = self.policy  # `apply` keeps the policy of the class that takes this spec.
        now, target = tick.now, inputs.target
        if tick.gap_at > self.ran_at:
            policy.reset_windows()
        self.ran_at = now
        recommendation = policy.recommend(self.spec, inputs)
        self.reading, self.recommendation = inputs.reading, recommendation
        self.due = tick.next_interval(self.due, policy.interval_s(self.spec))
        self.unreported_since = min(self.unreported_since, now) if inputs.ready and self.unreported else inf
        if recommendation is None:
            self.missing_signal_since = min(self.missing_signal_since, now)
            policy.reset_windows()
            return None
        self.missing_signal_since = inf
        if recommendation.replicas < target and tick.in_grace_period and not inputs.cold:
            return Recommendation(target, recommendation.detail)
        least = min(target, inputs.reading.least_replicas)
        if recommendation.replicas < least and inputs.reading.reporting_replicas and policy.reads_rate(self.spec):
            detail = Sentence("{}, but the requests in service need {}".format, recommendation.detail, least)
            return Recommendation(least, detail)
        if recommendation.replicas <= 0 and (target > 0 or inputs.cold) and not inputs.reading.idle:
            detail = Sentence("{}, but one stays until no work is measured".format, recommendation.detail)
            return Recommendation(1, detail)
        return recommendation
