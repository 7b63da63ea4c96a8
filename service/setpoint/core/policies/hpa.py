"""The Horizontal Pod Autoscaler's rules, with its stabilisation and rate limits."""

from math import floor
from typing import NamedTuple

from msgspec import Struct, field

from setpoint.core.base.sentence import Sentence
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.windows import Window
from setpoint_schemas.policies import HpaBehavior, HpaMetric, HpaRateLimit, HpaRules, HpaSpec
from setpoint_schemas.times import format_duration

_SYNC_S = 15.0


class _Direction(Struct, frozen=True):
    """Up or down, with Kubernetes' defaults for it."""

    sign: int
    window_s: float
    limits: tuple[HpaRateLimit, ...]


class _Proposal(NamedTuple):
    """The count that one metric asks for, with the figures behind it."""

    replicas: int
    metric: HpaMetric
    value: float
    tolerated: bool


_DOUBLE = HpaRateLimit(type="Percent", value=100, period_seconds=15)
_UP = _Direction(+1, 0, (_DOUBLE, HpaRateLimit(type="Pods", value=4, period_seconds=15)))
_DOWN = _Direction(-1, 300, (_DOUBLE,))


class HpaPolicy(Policy, tag="hpa"):
    proposals: Window = field(default_factory=Window)
    counts: Window = field(default_factory=Window)

    def interval_s(self, spec: HpaSpec) -> float:
        return _SYNC_S

    def recommend(self, spec: HpaSpec, inputs: PolicyInput) -> Recommendation | None:
        behavior, now = spec.behavior or HpaBehavior(), inputs.now
        if (proposed := _propose(spec, behavior, inputs)) is None:
            return None
        proposal, detail = proposed
        current = proposal if inputs.cold else inputs.target
        up_s, down_s = _window_s(behavior.scale_up, _UP), _window_s(behavior.scale_down, _DOWN)
        if not self.proposals.values:  # With no history, the present count is the best evidence there is.
            self.proposals.add(now, current, max(up_s, down_s))
        self.proposals.add(now, proposal, max(up_s, down_s))
        limits = behavior.scale_up.policies + behavior.scale_down.policies
        self.counts.add(now, current, max([_SYNC_S, *(limit.period_seconds for limit in limits)]))

        lowest, highest = min(self.proposals.within(up_s)), max(self.proposals.within(down_s))
        stable = int(highest if spec.behavior is None and not inputs.cold else min(max(current, lowest), highest))
        if stable != proposal:
            window = Sentence(format_duration, down_s if stable > proposal else up_s)
            detail = Sentence("{}, or {} over the stabilisation window of {}".format, detail, stable, window)
        allowed = min(stable, max(2 * current, 4)) if spec.behavior is None else self._limit(behavior, current, stable)
        if allowed != stable:
            detail = Sentence("{}, and the rate limit allows {}".format, detail, allowed)
        return Recommendation(allowed, detail, proposal)

    def reads_rate(self, spec: HpaSpec) -> bool:
        return any(metric.name == "rate" for metric in spec.metrics)

    def reset_windows(self) -> None:
        self.proposals = Window()

    def _limit(self, behavior: HpaBehavior, current: int, wanted: int) -> int:
        rules, direction = (behavior.scale_up, _UP) if wanted > current else (behavior.scale_down, _DOWN)
        if rules.select_policy == "Disabled":
            return current
        steps = [
            direction.sign * (_reach(limit, self.counts.within(limit.period_seconds)[0], direction.sign) - current)
            for limit in rules.policies or direction.limits
        ]
        step = max(steps) if rules.select_policy == "Max" else min(steps)
        return current + direction.sign * min(max(step, 0), abs(wanted - current))


def _propose(spec: HpaSpec, behavior: HpaBehavior, inputs: PolicyInput) -> tuple[int, Sentence] | None:
    """The largest proposal of any metric."""
    current, proposals, missing = inputs.target, [], []
    above, below = (_tolerance(spec, rules) for rules in (behavior.scale_up, behavior.scale_down))
    for metric in spec.metrics:
        if (measure := inputs.reading.measure(metric.name)) is None:
            missing.append(metric.name)
            continue
        on_target = metric.target * (current if metric.type == "AverageValue" else 1)
        value = measure.for_sizing(on_target)
        margin = 1e-9 * metric.target
        tolerated = not inputs.cold and on_target * (1 - below) - margin <= value <= on_target * (1 + above) + margin
        proposals.append(_Proposal(current if tolerated else _need(metric, value, inputs), metric, value, tolerated))
    if not proposals:
        return None
    largest = max(proposals, key=lambda each: (each.replicas, each.metric.name))
    detail = Sentence(_explain, largest, inputs.ready)
    if missing and largest.replicas < current:
        return current, Sentence("{}, but {} is not reported and might need more".format, detail, missing[0])
    return largest.replicas, detail


def _need(metric: HpaMetric, value: float, inputs: PolicyInput) -> int:
    ratio = value / metric.target
    if metric.type == "AverageValue":
        return round_up(ratio)
    # The value is what the ready replicas achieve, so it scales their number. Kubernetes would call off starts while
    # the value is above its target, and would go to zero while none is ready.
    need = round_up(ratio * max(inputs.ready, 1))
    return max(need, inputs.target) if ratio > 1 or (ratio > 0 and not inputs.ready) else need


def _explain(proposal: _Proposal, ready: int) -> str:
    metric, verdict = proposal.metric, "is within tolerance of" if proposal.tolerated else "needs"
    aim = f"at {metric.target:g} a replica" if metric.type == "AverageValue" else f"for a target of {metric.target:g}"
    value = f"{proposal.value:.5g}"
    if metric.name == "kv_cache" and (caches := max(ready, round_up(proposal.value))) > 1:  # It is a sum of shares.
        value = f"{proposal.value / caches:.3g} on average over {caches} replicas"
    return f"Metric {metric.name} is {value}, which {aim} {verdict} {proposal.replicas}"


def _reach(limit: HpaRateLimit, start: float, sign: int) -> int:
    """The furthest count allowed, from the count at the start of the limit's period."""
    change = limit.value if limit.type == "Pods" else start * limit.value / 100
    return round_up(start + change) if sign > 0 else floor(start - change + 1e-9)


def _window_s(rules: HpaRules, direction: _Direction) -> float:
    return direction.window_s if rules.stabilization_window_seconds is None else rules.stabilization_window_seconds


def _tolerance(spec: HpaSpec, rules: HpaRules) -> float:
    return spec.tolerance if rules.tolerance is None else rules.tolerance
