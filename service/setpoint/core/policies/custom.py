"""Applies the answers of a user's function. Its state and Setpoint's timers are separate fields, and cannot mix."""

from msgspec import field

from setpoint.core.base.sentence import Sentence
from setpoint.core.metrics.reading import Measure, Reading
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.windows import Delay
from setpoint_schemas.policies import CustomSpec


class CustomPolicy(Policy, tag="custom"):
    state: bytes = b""
    answer: float | None = None
    delay: Delay = field(default_factory=Delay)
    last: Recommendation | None = None

    def interval_s(self, spec: CustomSpec) -> float:
        return spec.interval

    def recommend(self, spec: CustomSpec, inputs: PolicyInput) -> Recommendation | None:
        reading, target = inputs.reading, inputs.target
        answer, self.answer = self.answer, None
        if not (reading.busy or reading.idle):
            return None
        # A rate that is not known yet was shown to the function as 0, which must not shrink anything.
        if answer is None or (reading.rate is None and reading.rate_pending and (inputs.cold or answer < target)):
            return None if inputs.cold else self._hold(spec, target)
        wanted = round_up(Measure(answer, answer * _imputation_factor(reading)).for_sizing(target))
        detail = Sentence("Policy {} asks for {:g}".format, spec.name, answer)
        if wanted != round_up(answer):
            detail = Sentence("{}, or {} with the silent replicas".format, detail, wanted)
        delay_s = 0 if inputs.cold else spec.upscale_delay if wanted > target else spec.downscale_delay
        self.last = self.delay.recommend(inputs.now, target, wanted, delay_s, detail)
        return self.last

    def reset_windows(self) -> None:
        self.answer, self.delay, self.last = None, Delay(), None

    def _hold(self, spec: CustomSpec, target: int) -> Recommendation:
        if (last := self.last) is None:
            return Recommendation(target, f"Policy {spec.name} has given no count")
        return Recommendation(target, last.detail, last.replicas if last.wanted is None else last.wanted, last.until)


def _imputation_factor(reading: Reading) -> float:
    measures = (reading.load, reading.rate, *reading.gauges.values())
    return max((each.imputed / each.reported for each in measures if each and each.reported), default=1.0)
