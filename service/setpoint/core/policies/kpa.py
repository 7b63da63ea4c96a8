"""Knative's autoscaler: a stable window, a panic window, and rate limits on the ready replicas."""

from math import floor

from msgspec import field

from setpoint.core.base.sentence import Sentence, Text
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.windows import Delay, Window
from setpoint_schemas.policies import KpaSpec

_INTERVAL_S = 2.0
_DEFAULT_TARGET = {"concurrency": 100.0, "rps": 200.0}


class KpaPolicy(Policy, tag="kpa"):
    samples: Window = field(default_factory=Window)
    desired: Window = field(default_factory=Window)
    to_zero: Delay = field(default_factory=Delay)
    panicked_at: float | None = None
    panic_floor: int = 0

    def interval_s(self, spec: KpaSpec) -> float:
        return _INTERVAL_S

    def recommend(self, spec: KpaSpec, inputs: PolicyInput) -> Recommendation | None:
        measure = inputs.reading.load if spec.metric == "concurrency" else inputs.reading.rate
        if measure is None:
            return None
        now, target = inputs.now, inputs.target
        if inputs.cold:
            self.reset_windows()
        elif not self.samples.values and target > 1:  # With no history, hold what runs for one stable window.
            self.panicked_at, self.panic_floor = now, target
        self.samples.add(now, measure.for_sizing(target * _per_replica(spec)), spec.stable_window, _INTERVAL_S)
        stable = self.samples.mean(spec.stable_window)
        panic = self.samples.mean(spec.stable_window * spec.panic_window_percentage / 100)
        recommendation = self.size(spec, now, target, inputs.ready, stable, panic)
        if recommendation.replicas or inputs.cold:
            self.to_zero = Delay()
            return recommendation
        if not spec.enable_scale_to_zero or target > 1:
            return Recommendation(1, recommendation.detail)
        wait_s = max(spec.scale_to_zero_grace_period, spec.scale_to_zero_pod_retention_period)
        return self.to_zero.recommend(now, target, 0, wait_s, recommendation.detail)

    def size(self, spec: KpaSpec, now: float, target: int, ready: int, stable: float, panic: float) -> Recommendation:
        """One decision, from the means of the two windows."""
        each, ready = _per_replica(spec), max(1, ready)
        if round_up(panic / each) * 100 >= spec.panic_threshold_percentage * ready:
            self.panicked_at = now
        elif self.panicked_at is not None and now - self.panicked_at > spec.stable_window:
            self.panicked_at, self.panic_floor = None, 0

        panicking = self.panicked_at is not None
        mean, window = (panic, "panic") if panicking and panic > stable else (stable, "stable")
        need = round_up(mean / each)
        template = "A mean {} of {:.5g} over the {} window at {:g} a replica needs {}"
        detail: Text = Sentence(template.format, spec.metric, mean, window, each, need)
        # Replicas above the target are on their way out, and the limit on shrinking must not call them back.
        least = min(floor(ready / spec.max_scale_down_rate), target)
        allowed = min(max(need, least), round_up(ready * spec.max_scale_up_rate))
        if allowed != need:
            detail = Sentence("{}, and the rate limit allows {}".format, detail, allowed)
        if need and allowed < spec.activation_scale:
            allowed = spec.activation_scale
            detail = Sentence("{}, raised to the activation scale of {}".format, detail, allowed)
        if panicking and allowed < self.panic_floor:
            allowed = self.panic_floor
            detail = Sentence("{}, but panic mode holds {}".format, detail, allowed)
        self.panic_floor = allowed if panicking else 0
        self.desired.add(now, allowed, spec.scale_down_delay)
        if (delayed := int(max(self.desired.values))) != allowed:
            detail = Sentence("{}, but the scale-down delay holds {}".format, detail, delayed)
        return Recommendation(delayed, detail, need)

    def reads_rate(self, spec: KpaSpec) -> bool:
        return spec.metric == "rps"

    def reset_windows(self) -> None:
        self.samples, self.to_zero = Window(), Delay()
        self.panicked_at, self.panic_floor = None, 0


def _per_replica(spec: KpaSpec) -> float:
    return (spec.target or _DEFAULT_TARGET[spec.metric]) * spec.target_utilization_percentage / 100
