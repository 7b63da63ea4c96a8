"""Which policy each kind of settings selects."""

from typing import get_args

from setpoint.core.policies.custom import CustomPolicy
from setpoint.core.policies.fixed import FixedPolicy
from setpoint.core.policies.hpa import HpaPolicy
from setpoint.core.policies.kpa import KpaPolicy
from setpoint.core.policies.predictive import PredictivePolicy
from setpoint.core.policies.ray import RayPolicy
from setpoint.core.policies.skypilot import SkyPilotPolicy
from setpoint_schemas.policies import CustomSpec, PolicySpec

AnyPolicy = PredictivePolicy | RayPolicy | SkyPilotPolicy | HpaPolicy | KpaPolicy | CustomPolicy | FixedPolicy

_BY_TYPE: dict[str, type[AnyPolicy]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyPolicy)}


def type_of(spec: PolicySpec | None) -> str:
    return "fixed" if spec is None else spec.type


def new_policy(spec: PolicySpec | None) -> AnyPolicy:
    return _BY_TYPE[type_of(spec)]()


def keeps_memory(old: PolicySpec | None, new: PolicySpec | None) -> bool:
    """Editing a policy's settings forgets nothing. Changing to another policy starts afresh."""
    if isinstance(old, CustomSpec) and isinstance(new, CustomSpec):
        return old.name == new.name
    return type(old) is type(new)
