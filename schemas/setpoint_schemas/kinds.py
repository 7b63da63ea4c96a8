"""The kinds of Kubernetes custom resource that hold a spec."""

from typing import NamedTuple

from setpoint_schemas.errors import refusal
from setpoint_schemas.values import Opaque

GROUP = "setpoint.dev"
VERSION = "v1alpha1"


class Kind(NamedTuple):
    name: str
    plural: str
    field: str  # The field of a spec that the object's name stands for.

    def spec_in(self, name: str, spec: Opaque) -> Opaque:
        """The written spec that an object of this kind stands for."""
        if spec.get(self.field, name) != name:
            raise refusal(self.field, "leave it out, because metadata.name gives the name")
        return spec | {self.field: name}

    def path(self, namespace: str) -> str:
        """The collection in one namespace, or in all of them if `namespace` is empty."""
        return f"/apis/{GROUP}/{VERSION}/{f'namespaces/{namespace}/' if namespace else ''}{self.plural}"


APP = Kind("ScaledApp", "scaledapps", "app")
POOL = Kind("CapacityPool", "capacitypools", "pool")
KINDS = {kind.name: kind for kind in (POOL, APP)}  # Pools come first, because an app's demand needs its pool.
