"""Runs a deployment's policy on its beat, and holds its advice to the rules that are true under every policy."""

from math import inf

from msgspec import Struct

from setpoint.core.beat import next_beat
from setpoint.core.policies.base import Advice, Policy, Situation
from setpoint.core.policies.registry import AnyPolicy, keeps_memory, new_policy
from setpoint.core.reading import Reading
from setpoint.core.turn import Turn
from setpoint_schemas.policies import CustomSpec, DeploymentPolicySpec


class Advisor(Struct):
    spec: DeploymentPolicySpec | None
    policy: AnyPolicy
    due: float  # Infinite while no source is fresh: the next metric wakes it.
    advised_at: float = -inf
    reading: Reading | None = None
    advice: Advice | None = None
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

    def advise(self, situation: Situation | None, turn: Turn) -> Advice | None:
        """There is no situation when no source is fresh."""
        policy: Policy = self.policy  # `apply` keeps it of the kind that takes this spec.
        if turn.gap_at > self.advised_at:
            policy.interrupt()
        self.advised_at = turn.now
        if situation is None:
            self.reading, self.advice, self.due, self.blind_since = None, None, inf, inf
        else:
            self.reading, self.advice = situation.reading, policy.advise(self.spec, situation)
            self.due = next_beat(self.due, policy.interval_s(self.spec), turn.now)
            self.blind_since = min(self.blind_since, turn.now) if self.advice is None else inf
        if self.advice is None:
            policy.interrupt()
        return None if situation is None else _guarded(self.advice, situation, turn)


def _guarded(advice: Advice | None, situation: Situation, turn: Turn) -> Advice | None:
    reading, target = situation.reading, situation.target
    if advice is None:
        return None
    if advice.replicas < target and turn.cautious and not situation.cold:
        return Advice(target, advice.detail)
    if advice.replicas <= 0 and (target > 0 or situation.cold) and not reading.idle:
        return Advice(1, f"{advice.detail}, but one stays until no work is measured")
    return advice
