"""From an object to the spec that it may apply. An object may name only the workloads of its own namespace."""

import copy

from setpoint.core.apps.admission import validate_spec
from setpoint.core.engine.owner import Owner
from setpoint_adapters.kubernetes.custom_resources import SpecObject
from setpoint_adapters.kubernetes.workload import is_on_kubernetes
from setpoint_schemas import Refused
from setpoint_schemas.errors import refusal, shown
from setpoint_schemas.kinds import KINDS
from setpoint_schemas.ports.platform import WatchedDeployment
from setpoint_schemas.specs import AppSpec, Spec
from setpoint_schemas.values import Opaque


def written_spec(resource: SpecObject) -> Opaque:
    """The object's spec, with its name, and with its namespace in each workload. Raises `Refused` for a wrong one."""
    namespace = resource.metadata.namespace
    written = KINDS[resource.kind].spec_in(resource.name, copy.deepcopy(resource.spec))
    for name, workload in _workloads(validate_spec(written)).items():
        if str(workload.get("namespace", namespace)) != namespace:
            cause = f"{shown(workload['namespace'])} is not the namespace of this object"
            raise refusal(f"deployments.{name}.workload.namespace", cause)
        written["deployments"][name]["workload"] = workload | {"namespace": namespace}
    return written


def check_takeover(resource: SpecObject, owner: Owner, default_namespace: str) -> None:
    """Raises `Refused` if the object may not replace the spec that has its name."""
    if owner.managed_by is not None and owner.managed_by.name != str(resource):
        raise Refused(f"the name {resource.name} is taken by the {owner.managed_by.name}")
    for workload in _workloads(owner.accepted().spec).values():
        if (namespace := str(workload.get("namespace", default_namespace))) != resource.metadata.namespace:
            raise Refused(f"the name {resource.name} is taken by an app with a workload in the namespace {namespace}")


def _workloads(spec: Spec | None) -> dict[str, Opaque]:
    """The workloads that are on Kubernetes, by deployment."""
    if not isinstance(spec, AppSpec):
        return {}
    watched = (
        WatchedDeployment(spec.app, name, each.workload, each.control) for name, each in spec.deployments.items()
    )
    return {each.deployment: each.workload for each in watched if is_on_kubernetes(each)}
