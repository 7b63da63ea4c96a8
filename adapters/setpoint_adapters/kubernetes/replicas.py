"""`control: replicas`: each replica is one labelled Pod, or a group of them."""

from collections import defaultdict
from contextlib import suppress
from typing import Literal

import structlog
from msgspec import Struct

from setpoint_adapters.kubernetes import manifests
from setpoint_adapters.kubernetes.cluster import AlreadyExists, Cluster, NotFound, Unavailable
from setpoint_adapters.kubernetes.deletion_cost import DELETION_COST
from setpoint_adapters.kubernetes.draining import drain_warning
from setpoint_adapters.kubernetes.nodes import nodes_by_cloud_id
from setpoint_adapters.kubernetes.objects import Pod
from setpoint_adapters.kubernetes.workload import namespace_of, refuse_if_paused
from setpoint_schemas import Refused
from setpoint_schemas.commands import DeploymentCommand, Place, ReplicaStart, ReplicaStop
from setpoint_schemas.events import ReplicaStatus
from setpoint_schemas.ports.platform import Observation, WatchedDeployment

logger = structlog.get_logger()

State = Literal["starting", "ready", "unready", "failed", "stopped"]

_CRASHES_ALLOWED = 3
_PULL_TIMEOUT_S = 300.0
_GROUP_FORMING_S = 60.0
_REPEAT_STOPPED_S = 60.0
_STOP_TIMEOUT_S = 300.0  # A Pod on a dead Node terminates for ever, and would hold up its replacement.


class _LastSeen(Struct):
    at: float
    was_ready: bool


class Replicas:
    """Starts, stops and observes the managed replicas of one installation."""

    def __init__(self, cluster: Cluster, installation: str) -> None:
        self._cluster = cluster
        self._installation = installation
        self._seen: dict[tuple[str, str], dict[str, _LastSeen]] = {}

    def path(self, about: WatchedDeployment | DeploymentCommand) -> str:
        return f"/api/v1/namespaces/{namespace_of(about.workload, self._cluster)}/pods"

    def labels(self, about: WatchedDeployment | DeploymentCommand) -> dict[str, str]:
        return manifests.owner_labels(self._installation, about.app, about.deployment)

    async def pods(self, watched: WatchedDeployment) -> dict[str, list[Pod]]:
        """The deployment's Pods, by replica id."""
        replicas = defaultdict(list)
        for pod in await self._cluster.find(self.path(watched), Pod, labels=manifests.selector(self.labels(watched))):
            if replica := pod.metadata.annotations.get(manifests.REPLICA_ID):
                replicas[replica].append(pod)
        return dict(replicas)

    async def start(self, command: ReplicaStart) -> None:
        # Admission comes before the check of a name, so a full quota or a new rule would refuse a mere repeat.
        there = {pod.name for pod in await self._pods_of(command)}
        for pod in manifests.pods_for(command, self._installation, await self._node_names(command)):
            try:
                if pod["metadata"]["name"] not in there:
                    await self._cluster.create(self.path(command), pod)
            except AlreadyExists:
                continue
            except Refused:
                await self._delete(command)  # A part of a group would only hold GPUs.
                raise

    async def stop(self, command: ReplicaStop, now: float) -> list[ReplicaStatus]:
        if not await self._delete(command):
            return [_stopped(command, command.replica, now)]
        # The Pods may be gone before the next observation.
        self._seen.setdefault((command.app, command.deployment), {}).setdefault(command.replica, _LastSeen(now, True))
        return []

    async def observe(self, watched: WatchedDeployment, now: float) -> Observation:
        replicas = {
            replica: pods
            for replica, pods in (await self.pods(watched)).items()
            if any(pod.overdue_s(now) < _STOP_TIMEOUT_S for pod in pods)
        }
        seen = self._seen.pop((watched.app, watched.deployment), {})
        reports = [_stopped(watched, replica, now) for replica in seen if replica not in replicas]
        for replica, pods in replicas.items():
            was_ready = replica in seen and seen[replica].was_ready
            state = _state(pods, was_ready, now)
            if state == "failed":  # Its Pods are about to be deleted, and the evidence with them.
                logger.warning("a replica has failed", replica=replica, cause=_cause(pods, now))
            seen[replica] = _LastSeen(now, was_ready or state == "ready")
            reports.append(_report(watched, replica, pods, state, now))
        if recent := {replica: last for replica, last in seen.items() if now - last.at < _REPEAT_STOPPED_S}:
            self._seen[watched.app, watched.deployment] = recent
        leaders = (_leader(pods) for pods in replicas.values())
        return Observation(reports, list(replicas), drain_warning=next(filter(None, map(drain_warning, leaders)), None))

    async def _pods_of(self, command: ReplicaStart | ReplicaStop) -> list[Pod]:
        labels = self.labels(command) | {manifests.REPLICA: manifests.label_value(command.replica)}
        return await self._cluster.find(self.path(command), Pod, labels=manifests.selector(labels))

    async def _delete(self, command: ReplicaStart | ReplicaStop) -> list[Pod]:
        pods = await self._pods_of(command)
        for pod in pods:
            refuse_if_paused(pod, f"Pod {pod.metadata.namespace}/{pod.name}")
        for pod in pods:
            with suppress(NotFound):
                await self._cluster.delete(pod.path)
        return pods

    async def _node_names(self, command: ReplicaStart) -> dict[str, str]:
        if not command.placement:
            return {}
        nodes = await nodes_by_cloud_id(self._cluster)
        if absent := sorted({place.cloud_id for place in command.placement} - nodes.keys()):
            raise Unavailable(f"no Node has joined the cluster from {', '.join(absent)}")
        return {cloud_id: node.name for cloud_id, node in nodes.items()}


def _leader(pods: list[Pod]) -> Pod:
    """The Pod that stands for a replica: its leader, or any other if the leader is gone."""
    return next((pod for pod in pods if pod.metadata.labels.get(manifests.LEADER) == "true"), pods[0])


def _state(pods: list[Pod], was_ready: bool, now: float) -> State:
    if any(pod.terminating for pod in pods):
        return "unready"  # The replica holds its ordinal and its GPUs until its Pods are gone.
    whole = len(pods) >= (_number(pods[0].metadata.annotations.get(manifests.MEMBERS)) or 1)
    lost_a_member = not whole and (was_ready or min(pod.age_s(now) for pod in pods) > _GROUP_FORMING_S)
    if lost_a_member or any(_has_failed(pod, now) for pod in pods):
        return "failed"
    if whole and all(pod.ready for pod in pods):
        return "ready"
    return "unready" if was_ready else "starting"


def _has_failed(pod: Pod, now: float) -> bool:
    for container in pod.status.init_container_statuses + pod.status.container_statuses:
        match container.state.waiting.reason:
            case "InvalidImageName" | "ErrImageNeverPull":
                return True
            case "CrashLoopBackOff" if container.restart_count >= _CRASHES_ALLOWED:
                return True
            case "ImagePullBackOff" | "CreateContainerConfigError" if pod.age_s(now) > _PULL_TIMEOUT_S:
                return True
    return pod.finished


def _cause(pods: list[Pod], now: float) -> str:
    if (pod := next((each for each in pods if _has_failed(each, now)), None)) is None:
        return "a member of its group is gone"
    containers = pod.status.init_container_statuses + pod.status.container_statuses
    return "; ".join([f"Pod {pod.name} is {pod.status.reason or pod.status.phase}", *map(str, containers)])


def _report(watched: WatchedDeployment, replica: str, pods: list[Pod], state: State, now: float) -> ReplicaStatus:
    costs = [cost for pod in pods if (cost := _number(pod.metadata.annotations.get(DELETION_COST))) is not None]
    why_unschedulable = next(filter(None, (pod.why_unschedulable for pod in pods)), None)
    return ReplicaStatus(
        ts=now,
        app=watched.app,
        deployment=watched.deployment,
        replica=replica,
        status=state,
        version=pods[0].metadata.annotations.get(manifests.VERSION) or None,
        ordinal=_number(pods[0].metadata.labels.get(manifests.ORDINAL)),
        deletion_cost=max(costs, default=None),
        placement=[_place(pod) for pod in pods if manifests.CLOUD_ID in pod.metadata.annotations] or None,
        unschedulable=why_unschedulable is not None,
        message=_cause(pods, now) if state == "failed" else why_unschedulable,
        platform_name=_leader(pods).name,
    )


def _place(pod: Pod) -> Place:
    notes, index = pod.metadata.annotations, _number(pod.metadata.labels.get(manifests.INDEX))
    return Place(role=notes.get(manifests.ROLE), index=index or 0, cloud_id=notes[manifests.CLOUD_ID])


def _stopped(about: WatchedDeployment | DeploymentCommand, replica: str, now: float) -> ReplicaStatus:
    return ReplicaStatus(ts=now, app=about.app, deployment=about.deployment, replica=replica, status="stopped")


def _number(text: str | None) -> int | None:
    try:
        return int(text or "")
    except ValueError:
        return None
