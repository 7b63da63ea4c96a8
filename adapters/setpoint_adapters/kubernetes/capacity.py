"""The capacity of a fixed pool: what its Nodes can allocate, less what other people's Pods request."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from setpoint_adapters.kubernetes import manifests
from setpoint_adapters.kubernetes.cluster import Cluster
from setpoint_adapters.kubernetes.nodes import NODES, pods_on
from setpoint_adapters.kubernetes.objects import Node, Pod, Toleration
from setpoint_adapters.kubernetes.scaling import may_own, pods_of
from setpoint_adapters.kubernetes.workload import is_on_kubernetes, scaled_object
from setpoint_schemas import Refused
from setpoint_schemas.ports.platform import WatchedDeployment, WatchedNodes
from setpoint_schemas.quantities import parse_quantity

_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"  # Its scale subresource selects only the leaders.
_MAX_RESOURCES = 32
_MAX_AMOUNT = 10**13
_LOOKUPS_AT_ONCE = 8
_UNIT = 1000  # Sums are in thousandths, so that they are exact.

Amounts = Counter[str]
PodTest = Callable[[Pod], bool]


@dataclass
class _Usage:
    """What the pool's own Pods and all others request of one Node, and the tolerations of each of its own."""

    node: Node
    own: Amounts = field(default_factory=Amounts)
    others: Amounts = field(default_factory=Amounts)
    tolerations: set[frozenset[Toleration]] = field(default_factory=set)


async def capacity_of(cluster: Cluster, watched: WatchedNodes, installation: str) -> dict[str, float]:
    tests = []
    for deployment in filter(is_on_kubernetes, watched.deployments):
        with suppress(Refused):  # The deployment's own observer reports what is wrong with its workload.
            tests.append(await _membership_test(cluster, deployment, installation))
    lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    async def usage_of(node: Node) -> _Usage:
        async with lookups:
            pods = await pods_on(cluster, node)
        usage = _Usage(node)
        for pod in pods:
            if any(test(pod) for test in tests):
                usage.own.update(_requests(pod))
                usage.tolerations.add(frozenset(pod.spec.tolerations))
            else:
                usage.others.update(_requests(pod))
        return usage

    nodes = await cluster.find(NODES, Node, labels=watched.node_selector)
    if not nodes:  # To report no capacity would stop every replica for a misspelt label.
        raise Refused(f"node_selector: no Node matches {watched.node_selector}")
    total = _offered(await asyncio.gather(*map(usage_of, nodes)))
    # A resource that is all taken is still named, so that the pool is seen to be full and not to lack it.
    offered = {name for node in nodes for name, amount in _amounts(node.status.allocatable).items() if amount}
    names = sorted(offered | {"gpu"}, key=lambda name: ("/" in name, name))[:_MAX_RESOURCES]
    return {name: min(total[name] / _UNIT, _MAX_AMOUNT) for name in names}


def _offered(usages: list[_Usage]) -> Amounts:
    """A Node that takes none of the pool's new Pods counts only for what they already hold there."""
    if not any(usage.node.ready for usage in usages):  # The control plane may be cut off, while the Pods still serve.
        return sum((usage.own for usage in usages), Amounts())
    tolerations, total = {each for usage in usages for each in usage.tolerations}, Amounts()
    for usage in (each for each in usages if each.node.ready):
        tolerated = not tolerations or any(_tolerated(usage.node, each) for each in tolerations)
        takes_more = tolerated and not usage.node.spec.unschedulable
        total += _amounts(usage.node.status.allocatable) - usage.others if takes_more else usage.own
    return total


def _tolerated(node: Node, tolerations: frozenset[Toleration]) -> bool:
    barring = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
    return all(any(each.tolerates(taint) for each in tolerations) for taint in barring)


async def _membership_test(cluster: Cluster, deployment: WatchedDeployment, installation: str) -> PodTest:
    """Tells the deployment's Pods from others. Only a custom kind costs a request."""
    if deployment.control == "replicas":
        labels = manifests.owner_labels(installation, deployment.app, deployment.deployment)
        return lambda pod: labels.items() <= pod.metadata.labels.items()
    workload = scaled_object(deployment.workload, cluster)
    if workload.api_version == "apps/v1":
        return lambda pod: pod.metadata.namespace == workload.namespace and may_own(workload, pod)
    if workload.kind == "LeaderWorkerSet":
        group = workload.namespace, workload.name
        return lambda pod: (pod.metadata.namespace, pod.metadata.labels.get(_LEADER_WORKER_SET)) == group
    paths = {pod.path for pod in await pods_of(cluster, workload)}
    return lambda pod: pod.path in paths


def _requests(pod: Pod) -> Amounts:
    """What the scheduler reserves. An init container runs alone, beside the sidecars that started before it."""
    sidecars, peak = Amounts(), Amounts()
    for container in pod.spec.init_containers:
        requests = _amounts(container.resources.requests)
        peak |= sidecars + requests
        if container.restart_policy == "Always":
            sidecars += requests
    running = sum((_amounts(container.resources.requests) for container in pod.spec.containers), sidecars)
    return (running | peak) + _amounts(pod.spec.overhead)


def _amounts(quantities: Mapping[str, str]) -> Amounts:
    """Kubernetes' resources under the names and in the units of a spec's `resources`."""
    amounts = Amounts()
    for name, quantity in quantities.items():
        if name in ("cpu", "memory") or "/" in name:
            amount = parse_quantity(quantity) / (2**30 if name == "memory" else 1)
            amounts["gpu" if name.endswith("/gpu") else name] += round(amount * _UNIT)
    return amounts
