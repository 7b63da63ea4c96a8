"""SkyPilot's request-rate policy."""

from msgspec import field

from setpoint.core.base.sentence import Sentence
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.windows import Delay, Window
from setpoint_schemas.policies import SkyPilotSpec

_WINDOW_S = 60.0
_INTERVAL_S = 5.0


class SkyPilotPolicy(Policy, tag="skypilot"):
    rates: Window = field(default_factory=Window)
    delay: Delay = field(default_factory=Delay)

    def interval_s(self, spec: SkyPilotSpec) -> float:
        return _INTERVAL_S

    def recommend(self, spec: SkyPilotSpec, inputs: PolicyInput) -> Recommendation | None:
        if (measure := inputs.reading.rate) is None:
            return None
        now, target, each = inputs.now, inputs.target, spec.target_qps_per_replica
        if inputs.cold:
            self.reset_windows()
        self.rates.add(now, measure.for_sizing(target * each), _WINDOW_S, _INTERVAL_S)
        rate = self.rates.mean(_WINDOW_S)
        need = round_up(rate / each)
        detail = Sentence("{:.5g} requests a second at {:g} a replica need {}".format, rate, each, need)
        if inputs.cold:
            return Recommendation(need, detail)
        if need > target >= inputs.max_replicas or need < target <= inputs.min_replicas:
            self.delay = Delay()  # SkyPilot clamps before it counts, so no delay runs against a bound.
            return Recommendation(need, detail)
        delay_s = spec.upscale_delay_seconds if need > target else spec.downscale_delay_seconds
        return self.delay.recommend(now, target, need, delay_s, detail)

    def reads_rate(self, spec: SkyPilotSpec) -> bool:
        return True

    def reset_windows(self) -> None:
        self.rates, self.delay = Window(), Delay()
