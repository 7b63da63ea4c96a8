"""Applies the answers of a user's function. Its state and Setpoint's timers are separate fields, and cannot mix."""

from msgspec import field

from setpoint.core.policies.base import Advice, Policy, Situation, round_up
from setpoint.core.policies.memory import Delay
from setpoint.core.reading import Measure, Reading
from setpoint_schemas.policies import CustomSpec


class CustomPolicy(Policy, tag="custom"):
    state: bytes = b""
    answer: float | None = None
    delay: Delay = field(default_factory=Delay)
    last: Advice | None = None

    def interval_s(self, spec: CustomSpec) -> float:
        return spec.interval

    def advise(self, spec: CustomSpec, situation: Situation) -> Advice | None:
        reading, target = situation.reading, situation.target
        answer, self.answer = self.answer, None
        if not (reading.busy or reading.idle):
            return None
        # A rate that is not known yet was shown to the function as 0, which must not shrink anything.
        if answer is None or (reading.rate is None and reading.rate_pending and (situation.cold or answer < target)):
            return None if situation.cold else self._hold(spec, target)
        wanted = round_up(Measure(answer, answer * _unseen_factor(reading)).against(target))
        detail = f"Policy {spec.name} asks for {answer:g}"
        if wanted != round_up(answer):
            detail += f", or {wanted} with the silent replicas"
        delay_s = 0 if situation.cold else spec.upscale_delay if wanted > target else spec.downscale_delay
        self.last = self.delay.advise(situation.now, target, wanted, delay_s, detail)
        return self.last

    def interrupt(self) -> None:
        self.answer, self.delay, self.last = None, Delay(), None

    def _hold(self, spec: CustomSpec, target: int) -> Advice:
        if (last := self.last) is None:
            return Advice(target, f"Policy {spec.name} has given no count")
        return Advice(target, last.detail, last.replicas if last.wanted is None else last.wanted, last.until)


def _unseen_factor(reading: Reading) -> float:
    measures = (reading.load, reading.rate, *reading.gauges.values())
    return max((each.assumed / each.seen for each in measures if each and each.seen), default=1.0)
