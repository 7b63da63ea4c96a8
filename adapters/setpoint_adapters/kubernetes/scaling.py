"""`control: count`, through the scale subresource of any kind that has one."""

from typing import NamedTuple

from setpoint_adapters.kubernetes.cluster import Cluster, NotFound
from setpoint_adapters.kubernetes.objects import Autoscaler, Named, Pod, Scale
from setpoint_adapters.kubernetes.workload import Reference, refuse_if_paused
from setpoint_schemas import Refused

UNBOUND = "spec.nodeName="  # Selects the Pods that have no Node yet.


class Count(NamedTuple):
    """How many replicas a workload is set to, how many are ready, and why each unschedulable one is so."""

    replicas: int
    ready: int
    unschedulable: list[str]


async def scale(cluster: Cluster, workload: Reference, replicas: int) -> None:
    refuse_if_paused(await workload.read(cluster), workload)
    autoscalers = f"/apis/autoscaling/v2/namespaces/{workload.namespace}/horizontalpodautoscalers"
    for autoscaler in await cluster.find(autoscalers, Autoscaler):
        if autoscaler.spec.scale_target_ref == Named(workload.kind, workload.name):
            raise Refused(f"{workload} is scaled by the HPA {autoscaler.name}; delete that, or use mode: shadow")
    await cluster.patch(f"{await workload.path(cluster)}/scale", {"spec": {"replicas": replicas}})


async def count(cluster: Cluster, workload: Reference) -> Count:
    status = (await workload.read(cluster)).status
    scaled = await _scale_of(cluster, workload)
    if "readyReplicas" in status or workload.api_version == "apps/v1":
        ready = int(status.get("readyReplicas", 0))
    elif scaled.status.selector:
        ready = sum(pod.ready for pod in await _selected(cluster, workload, scaled))
    else:
        ready = scaled.status.replicas
    waiting = scaled.status.selector and scaled.status.replicas > ready
    unbound = await _selected(cluster, workload, scaled, fields=UNBOUND) if waiting else []
    return Count(scaled.spec.replicas, ready, [why for pod in unbound if (why := pod.why_unschedulable)])


async def pods_of(cluster: Cluster, workload: Reference) -> list[Pod]:
    scaled = await _scale_of(cluster, workload)
    if not scaled.status.selector:
        raise Refused(f"{workload} has no selector in its scale subresource, so its Pods cannot be found")
    return await _selected(cluster, workload, scaled)


async def _scale_of(cluster: Cluster, workload: Reference) -> Scale:
    path = await workload.path(cluster)
    try:
        return await cluster.get(f"{path}/scale", Scale)
    except NotFound:
        raise NotFound(f"{workload} does not exist, or has no scale subresource") from None


async def _selected(cluster: Cluster, workload: Reference, scaled: Scale, fields: str = "") -> list[Pod]:
    pods = await cluster.find(workload.pods_path, Pod, labels=scaled.status.selector, fields=fields)
    return [pod for pod in pods if _may_own(workload, pod)]


def _may_own(workload: Reference, pod: Pod) -> bool:
    """Whether a Pod that the selector matches can be the workload's, and not that of a canary with one more label.

    How a custom kind owns its Pods is not known, so all of those pass.
    """
    if workload.api_version != "apps/v1":
        return True
    owner = Named(workload.kind, workload.name)
    if workload.kind == "Deployment":
        owner = Named("ReplicaSet", f"{workload.name}-{pod.metadata.labels.get('pod-template-hash')}")
    return owner in pod.metadata.owner_references
