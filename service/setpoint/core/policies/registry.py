"""Which policy each kind of settings selects."""

from typing import get_args

from setpoint.core.policies.base import Policy, PolicyInput, Recommendation
from setpoint.core.policies.custom import CustomPolicy
from setpoint.core.policies.hpa import HpaPolicy
from setpoint.core.policies.kpa import KpaPolicy
from setpoint.core.policies.predictive import PredictivePolicy
from setpoint.core.policies.ray import RayPolicy
from setpoint.core.policies.skypilot import SkyPilotPolicy
from setpoint_schemas.policies import CustomSpec, PolicySpec


class FixedPolicy(Policy, tag="fixed"):
    """Stands in where a deployment has no policy, so that only bounds, a pin or its app's allocator move the count."""

    def interval_s(self, spec: None) -> float:
        return 10.0

    def recommend(self, spec: None, inputs: PolicyInput) -> Recommendation | None:
        return Recommendation(inputs.target, "It has no policy of its own")

    def reset_windows(self) -> None:
        pass


AnyPolicy = PredictivePolicy | RayPolicy | SkyPilotPolicy | HpaPolicy | KpaPolicy | CustomPolicy | FixedPolicy

_BY_TYPE: dict[str, type[AnyPolicy]] = {policy.__struct_config__.tag: policy for policy in get_args(AnyPolicy)}


def type_of(spec: PolicySpec | None) -> str:
    return "fixed" if spec is None else spec.type


def new_policy(spec: PolicySpec | None) -> AnyPolicy:
    return _BY_TYPE[type_of(spec)]()


def keeps_memory(old: PolicySpec | None, new: PolicySpec | None) -> bool:
    """Whether a policy's memory outlasts a change of spec. An edit of its settings forgets nothing."""
    if isinstance(old, CustomSpec) and isinstance(new, CustomSpec):
        return old.name == new.name
    return type(old) is type(new)
