"""The `Platform` port, on Kubernetes."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from setpoint_adapters.kubernetes import manifests, scaling
from setpoint_adapters.kubernetes.capacity import capacity_of
from setpoint_adapters.kubernetes.cluster import Cluster
from setpoint_adapters.kubernetes.config import read_config, update_config
from setpoint_adapters.kubernetes.nodes import NODES, NodePools
from setpoint_adapters.kubernetes.objects import Metadata
from setpoint_adapters.kubernetes.replicas import Replicas
from setpoint_adapters.kubernetes.watches import Watches
from setpoint_adapters.kubernetes.workload import Reference, configured_object, is_on_kubernetes, scaled_object
from setpoint_schemas import Refused
from setpoint_schemas.commands import Command, ConfigUpdate, ReplicaStart, ReplicaStop, Scale
from setpoint_schemas.events import CapacityObserved, ConfigObserved, Event, ScaleObserved
from setpoint_schemas.ports.platform import Observation, Platform, Watched, WatchedDeployment, WatchedNodes, WatchedPool


class Kubernetes(Platform):
    """The platform for one cluster.

    With `namespaces`, it leaves all other namespaces alone. With a `cloud`, it also serves that cloud's pools.
    """

    def __init__(
        self, cluster: Cluster, installation: str, namespaces: Collection[str] = (), cloud: Platform | None = None
    ) -> None:
        self._cluster = cluster
        self._installation = installation
        self._namespaces = namespaces
        self._watches = Watches(cluster)
        self._replicas = Replicas(cluster, installation)
        self._pools = NodePools(cloud, cluster, self._watches) if cloud else None

    def serves(self, watched: Watched) -> bool:
        if isinstance(watched, WatchedPool):
            return self._pools is not None and self._pools.serves(watched)
        namespace = str(watched.workload.get("namespace", self._cluster.namespace))
        return is_on_kubernetes(watched) and (not self._namespaces or namespace in self._namespaces)

    def selects_nodes(self) -> bool:
        return True

    def scales(self, watched: Watched) -> str | None:
        if isinstance(watched, WatchedDeployment) and watched.control == "count" and not watched.shadow:
            with suppress(Refused):  # `observe` reports what is wrong with the workload.
                return str(scaled_object(watched.workload, self._cluster))
        return None

    async def carry_out(self, command: Command, now: float) -> Sequence[Event]:
        match command:
            case Scale():
                workload = scaled_object(command.workload, self._cluster)
                await scaling.scale(self._cluster, workload, command.replicas, command.least_loaded)
            case ConfigUpdate():
                await update_config(self._cluster, configured_object(command.workload, self._cluster), command)
            case ReplicaStart():
                await self._replicas.start(command)
            case ReplicaStop():
                return await self._replicas.stop(command, now)
            case _ if self._pools:
                return await self._pools.carry_out(command, now)
        return []

    async def observe(self, watched: Watched, now: float) -> Observation:
        if isinstance(watched, WatchedNodes):
            capacity = await capacity_of(self._cluster, watched, self._installation)
            return Observation([CapacityObserved(ts=now, pool=watched.pool, capacity=capacity)])
        if isinstance(watched, WatchedPool):
            return await self._pools.observe(watched, now) if self._pools else Observation()
        seen = await (self._replicas.observe if watched.control == "replicas" else self._count)(watched, now)
        return await self._with_config(seen, watched, now) if watched.has_config else seen

    async def watch(self, watched: Watched, changed: Callable[[], None]) -> None:
        if isinstance(watched, WatchedNodes):
            await self._watches.listen(NODES, lambda _: changed(), watched.node_selector)
        elif isinstance(watched, WatchedDeployment):
            await self._watch_deployment(watched, changed)
        elif self._pools:
            await self._pools.watch(watched, changed)

    async def _watch_deployment(self, watched: WatchedDeployment, changed: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            if watched.control == "replicas":
                tasks.create_task(self._watch_pods(watched, changed))
            else:
                workload = scaled_object(watched.workload, self._cluster)
                tasks.create_task(self._watch_object(workload, changed))
                tasks.create_task(self._watch_unbound_pods(workload, changed))
            if watched.has_config:
                tasks.create_task(self._watch_object(configured_object(watched.workload, self._cluster), changed))

    async def _count(self, watched: WatchedDeployment, now: float) -> Observation:
        count = await scaling.count(self._cluster, scaled_object(watched.workload, self._cluster))
        counted = ScaleObserved(
            ts=now,
            app=watched.app,
            deployment=watched.deployment,
            replicas=count.replicas,
            ready=count.ready,
            unschedulable=len(count.unschedulable),
            message=next(iter(count.unschedulable), None),
        )
        return Observation([counted], drain_warning=count.drain_warning)

    async def _with_config(self, seen: Observation, watched: WatchedDeployment, now: float) -> Observation:
        try:
            config, busy = await read_config(self._cluster, configured_object(watched.workload, self._cluster))
        except Refused as error:  # A mistake here must not hide the replicas.
            return replace(seen, error=f"cannot read the config: {error}")
        observed = ConfigObserved(ts=now, app=watched.app, deployment=watched.deployment, config=config, busy=busy)
        return replace(seen, reports=[*seen.reports, observed])

    async def _watch_object(self, reference: Reference, changed: Callable[[], None]) -> None:
        def listener(metadata: Metadata) -> None:
            if metadata.name == reference.name:
                changed()

        await self._watches.listen(await reference.collection(self._cluster), listener)

    async def _watch_unbound_pods(self, workload: Reference, changed: Callable[[], None]) -> None:
        """The scheduler's verdict on a Pod changes nothing in the workload's own status."""

        def listener(metadata: Metadata) -> None:
            if metadata.name.startswith(f"{workload.name}-"):
                changed()

        await self._watches.listen(workload.pods_path, listener, fields=scaling.UNBOUND)

    async def _watch_pods(self, watched: WatchedDeployment, changed: Callable[[], None]) -> None:
        own = self._replicas.labels(watched)

        def listener(metadata: Metadata) -> None:
            if own.items() <= metadata.labels.items():
                changed()

        installation = manifests.selector({manifests.INSTALLATION: own[manifests.INSTALLATION]})
        await self._watches.listen(self._replicas.path(watched), listener, installation)
