"""For a deployment with no policy of its own: only bounds, a pin or the app's ratio move it."""

from setpoint.core.policies.base import Policy, PolicyInput, Recommendation


class FixedPolicy(Policy, tag="fixed"):
    def interval_s(self, spec: None) -> float:
        return 10.0

    def advise(self, spec: None, inputs: PolicyInput) -> Recommendation | None:
        return Recommendation(inputs.target, "It has no policy of its own")

    def interrupt(self) -> None:
        pass
