"""Ray Serve's policy: the mean load over a target for each replica, after a delay."""

from msgspec import field

from setpoint.core.base.sentence import Sentence, Text
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.windows import Delay, Window
from setpoint_schemas.policies import RaySpec


class RayPolicy(Policy, tag="ray"):
    loads: Window = field(default_factory=Window)
    delay: Delay = field(default_factory=Delay)

    def interval_s(self, spec: RaySpec) -> float:
        return 1.0

    def recommend(self, spec: RaySpec, inputs: PolicyInput) -> Recommendation | None:
        if (measure := inputs.reading.load) is None:
            return None
        now, target, each = inputs.now, inputs.target, spec.target_ongoing_requests
        self.loads.add(now, measure.for_sizing(target * each), spec.look_back_period_s)
        load = self._aggregate(spec)
        need = load / each
        enough = round_up(need)
        detail: Text = Sentence("A load of {:.5g} at {:g} a replica needs {}".format, load, each, enough)
        if inputs.cold and not inputs.waking:
            return Recommendation(enough, detail)
        if inputs.waking or not inputs.ready:
            least = round_up(spec.upscaling_factor or 1) if load else 0
            return Recommendation(
                max(least, target),
                Sentence("{}, but no replica is ready yet".format, detail) if load or target else detail,
            )
        factor = spec.upscaling_factor if need > inputs.ready else spec.downscaling_factor
        wanted = _damped(need, inputs.ready, factor) if factor else enough
        if wanted != enough:
            detail = Sentence("{}, or {} with the scaling factor".format, detail, wanted)
        if wanted > target:
            delay_s = spec.upscale_delay_s
        elif target == 1 and spec.downscale_to_zero_delay_s is not None:
            delay_s = spec.downscale_to_zero_delay_s
        else:
            delay_s = spec.downscale_delay_s
        # The last replica has a wait of its own.
        return self.delay.recommend(now, target, max(wanted, 1) if target > 1 else wanted, delay_s, detail)

    def reset_windows(self) -> None:
        self.loads, self.delay = Window(), Delay()

    def _aggregate(self, spec: RaySpec) -> float:
        if spec.aggregation_function == "mean":
            return self.loads.mean(spec.look_back_period_s)
        return max(self.loads.values) if spec.aggregation_function == "max" else min(self.loads.values)


def _damped(need: float, ready: int, factor: float) -> int:
    wanted = round_up(ready + factor * (need - ready))
    if round_up(need) < ready == wanted:  # Damping may slow a shrink, but not stall it.
        wanted -= 1
    return max(wanted, 0)
