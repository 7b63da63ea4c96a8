from setpoint.core.policies.base import Advice, Policy, Situation, round_up
from setpoint_schemas.policies import PredictiveSpec


class PredictivePolicy(Policy, tag="predictive"):
    def interval_s(self, spec: PredictiveSpec) -> float:
        return 5.0

    def advise(self, spec: PredictiveSpec, situation: Situation) -> Advice | None:
        if (rate := situation.reading.rate) is None:
            return None
        rps = rate.against(situation.target * spec.capacity_rps)
        return Advice(round_up(rps / spec.capacity_rps), f"{rps:.1f} requests a second")

    def interrupt(self) -> None:
        pass
