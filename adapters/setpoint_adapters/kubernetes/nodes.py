"""A cloud's instances as Nodes of the cluster."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from setpoint_adapters.kubernetes.cluster import Cluster, NotFound, Unavailable
from setpoint_adapters.kubernetes.manifests import CLOUD_ID
from setpoint_adapters.kubernetes.objects import Metadata, Node, Pod
from setpoint_adapters.kubernetes.watches import Watches
from setpoint_adapters.kubernetes.workload import refuse_if_paused
from setpoint_schemas.commands import Command, InstanceDrain, InstanceTerminate
from setpoint_schemas.events import Event, InstanceStatus
from setpoint_schemas.ports.platform import Observation, Platform, Watched, WatchedPool

NODES = "/api/v1/nodes"
_DRAINING = "setpoint/draining"
_MIRROR = "kubernetes.io/config.mirror"
_NODE_LOST_S = 600.0


async def nodes_by_cloud_id(cluster: Cluster) -> dict[str, Node]:
    return {node.cloud_id: node for node in await cluster.find(NODES, Node)}


async def pods_on(cluster: Cluster, node: Node) -> list[Pod]:
    """The Pods of every namespace that hold room on the Node."""
    pods = await cluster.find("/api/v1/pods", Pod, fields=f"spec.nodeName={node.name}")
    return [pod for pod in pods if not pod.finished]


class NodePools(Platform):
    """The `Platform` for pools whose instances join the cluster.

    The cloud launches, terminates and lists a pool's instances, and the cluster says which are ready or busy. One
    actuator reports for both, because two would contradict each other about the same instance.
    """

    def __init__(self, cloud: Platform, cluster: Cluster, watches: Watches) -> None:
        self._cloud = cloud
        self._cluster = cluster
        self._watches = watches
        self._lookups = asyncio.Semaphore(8)
        self._nodes_outside_pool: dict[Watched, set[str]] = {}

    def serves(self, watched: Watched) -> bool:
        return isinstance(watched, WatchedPool) and self._cloud.serves(watched)

    async def carry_out(self, command: Command, now: float) -> Sequence[Event]:
        if isinstance(command, InstanceDrain | InstanceTerminate) and (node := await self._node_of(command)):
            refuse_if_paused(node, f"Node {node.name}")
            if isinstance(command, InstanceDrain) and await self._is_in_pool(command, now):
                await self._drain(node, command.pool)
                return []
        events = await self._cloud.carry_out(command, now)
        return [await self._with_node_state(event, {}) for event in events]

    async def observe(self, watched: Watched, now: float) -> Observation:
        seen = await self._cloud.observe(watched, now)
        nodes = await nodes_by_cloud_id(self._cluster)
        self._nodes_outside_pool[watched] = {nodes[cloud_id].name for cloud_id in nodes.keys() - (seen.inventory or ())}
        return replace(
            seen, reports=await asyncio.gather(*(self._with_node_state(event, nodes) for event in seen.reports))
        )

    async def watch(self, watched: Watched, changed: Callable[[], None]) -> None:
        def listener(node: Metadata) -> None:
            # Each observation spends some of the account's rate limit at the cloud.
            if node.name not in self._nodes_outside_pool.get(watched, ()):
                changed()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._cloud.watch(watched, changed))
            tasks.create_task(self._watches.listen(NODES, listener))

    async def _with_node_state(self, event: Event, nodes: dict[str, Node]) -> Event:
        if not isinstance(event, InstanceStatus) or event.status != "running":
            return event
        if (node := nodes.get(event.cloud_id)) is None:
            return replace(event, status="pending")
        work = await self._workload_pods(node)
        draining = node.spec.unschedulable and _DRAINING in node.metadata.annotations
        if draining and not work:
            return replace(event, status="drained", busy=False)
        if node.unreachable_s(event.ts) > _NODE_LOST_S and not node.paused:
            return replace(event, status="interrupted")
        held = node.paused or (node.spec.unschedulable and not draining)  # A replica placed there would never start.
        busy = held or any(pod.metadata.annotations.get(CLOUD_ID) != event.cloud_id for pod in work)
        return replace(event, status="running" if node.ready else "pending", busy=busy)

    async def _node_of(self, command: InstanceDrain | InstanceTerminate) -> Node | None:
        return (await nodes_by_cloud_id(self._cluster)).get(command.cloud_id)

    async def _is_in_pool(self, command: InstanceDrain, now: float) -> bool:
        return command.cloud_id in ((await self._cloud.observe(WatchedPool(command.pool), now)).inventory or ())

    async def _drain(self, node: Node, pool: str) -> None:
        cordon = {"metadata": {"annotations": {_DRAINING: pool}}, "spec": {"unschedulable": True}}
        await self._cluster.patch(f"{NODES}/{node.name}", cordon)
        blocked = []
        for pod in await self._workload_pods(node):
            try:
                await self._evict(pod)
            except Unavailable as error:  # Most often a disruption budget. The other Pods need not wait for it.
                blocked.append(f"Pod {pod.metadata.namespace}/{pod.name}: {error}")
        if blocked:
            raise Unavailable("; ".join(blocked))

    async def _evict(self, pod: Pod) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        with suppress(NotFound):
            await self._cluster.create(f"{pod.path}/eviction", eviction)

    async def _workload_pods(self, node: Node) -> list[Pod]:
        async with self._lookups:
            return [pod for pod in await pods_on(self._cluster, node) if not _is_node_daemon(pod)]


def _is_node_daemon(pod: Pod) -> bool:
    owners = pod.metadata.owner_references
    return _MIRROR in pod.metadata.annotations or any(owner.kind == "DaemonSet" for owner in owners)
