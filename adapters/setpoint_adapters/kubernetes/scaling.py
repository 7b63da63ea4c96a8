"""`control: count`, through the scale subresource of any kind that has one."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import structlog

from setpoint_adapters.kubernetes.cluster import Cluster, NotFound
from setpoint_adapters.kubernetes.deletion_cost import mark_for_removal
from setpoint_adapters.kubernetes.draining import drain_warning
from setpoint_adapters.kubernetes.objects import AnyObject, Autoscaler, Named, Pod, Scale
from setpoint_adapters.kubernetes.workload import Reference, refuse_if_paused
from setpoint_schemas import Refused

logger = structlog.get_logger()

UNBOUND = "spec.nodeName="  # Selects the Pods that have no Node yet.


class Count(NamedTuple):
    """How many replicas a workload is set to, how many are ready, and why each unschedulable one is so."""

    replicas: int
    ready: int
    unschedulable: list[str]
    drain_warning: str | None


async def scale(cluster: Cluster, workload: Reference, replicas: int, least_loaded: Sequence[str] = ()) -> None:
    refuse_if_paused(await workload.read(cluster), workload)
    autoscalers = f"/apis/autoscaling/v2/namespaces/{workload.namespace}/horizontalpodautoscalers"
    for autoscaler in await cluster.find(autoscalers, Autoscaler):
        if autoscaler.spec.scale_target_ref == Named(workload.kind, workload.name):
            raise Refused(f"{workload} is scaled by the HPA {autoscaler.name}; delete that, or use mode: shadow")
    if least_loaded and replicas and workload.kind in ("Deployment", "ReplicaSet"):  # Other kinds go by ordinal.
        await _prefer_removing(cluster, workload, replicas, least_loaded)
    await cluster.patch(f"{await workload.path(cluster)}/scale", {"spec": {"replicas": replicas}})


async def count(cluster: Cluster, workload: Reference) -> Count:
    found, scaled = await workload.read(cluster), await _scale_of(cluster, workload)
    status = found.status
    if "readyReplicas" in status or workload.api_version == "apps/v1":
        ready = int(status.get("readyReplicas", 0))
    elif scaled.status.selector:
        ready = sum(pod.ready for pod in await _selected(cluster, workload, scaled))
    else:
        ready = scaled.status.replicas
    waiting = scaled.status.selector and scaled.status.replicas > ready
    unbound = await _selected(cluster, workload, scaled, fields=UNBOUND) if waiting else []
    unschedulable = [why for pod in unbound if (why := pod.why_unschedulable)]
    return Count(scaled.spec.replicas, ready, unschedulable, drain_warning(_template(found)))


async def pods_of(cluster: Cluster, workload: Reference) -> list[Pod]:
    scaled = await _scale_of(cluster, workload)
    if not scaled.status.selector:
        raise Refused(f"{workload} has no selector in its scale subresource, so its Pods cannot be found")
    return await _selected(cluster, workload, scaled)


async def _prefer_removing(cluster: Cluster, workload: Reference, replicas: int, least_loaded: Sequence[str]) -> None:
    scaled = await _scale_of(cluster, workload)
    if (surplus := scaled.spec.replicas - replicas) > 0:
        try:
            await mark_for_removal(cluster, await _selected(cluster, workload, scaled), least_loaded, surplus)
        except Refused as error:  # Without the right to patch Pods, the count must still fall.
            logger.warning("cannot mark the least loaded Pods", workload=str(workload), cause=str(error))


def _template(workload: AnyObject) -> Pod:
    """The Pod template of a Deployment, a LeaderWorkerSet or the like. It is empty for other kinds."""
    group = workload.spec.get("leaderWorkerTemplate", {})
    try:
        return msgspec.convert(
            group.get("leaderTemplate") or group.get("workerTemplate") or workload.spec.get("template"), Pod
        )
    except msgspec.ValidationError:
        return Pod()


async def _scale_of(cluster: Cluster, workload: Reference) -> Scale:
    path = await workload.path(cluster)
    try:
        return await cluster.get(f"{path}/scale", Scale)
    except NotFound:
        raise NotFound(f"{workload} does not exist, or has no scale subresource") from None


async def _selected(cluster: Cluster, workload: Reference, scaled: Scale, fields: str = "") -> list[Pod]:
    pods = await cluster.find(workload.pods_path, Pod, labels=scaled.status.selector, fields=fields)
    return [pod for pod in pods if may_own(workload, pod)]


def may_own(workload: Reference, pod: Pod) -> bool:
    """Whether a Pod that the selector matches can be the workload's, and not that of a canary with one more label.

    How a custom kind owns its Pods is not known, so all of those pass.
    """
    if workload.api_version != "apps/v1":
        return True
    owner = Named(workload.kind, workload.name)
    if workload.kind == "Deployment":
        owner = Named("ReplicaSet", f"{workload.name}-{pod.metadata.labels.get('pod-template-hash')}")
    return owner in pod.metadata.owner_references
