"""The Pods that serve a deployment, for the scraper."""

from msgspec import Struct

from setpoint_adapters.kubernetes.cluster import Cluster
from setpoint_adapters.kubernetes.manifests import LEADER
from setpoint_adapters.kubernetes.objects import Pod
from setpoint_adapters.kubernetes.replicas import Replicas
from setpoint_adapters.kubernetes.scaling import pods_of
from setpoint_adapters.kubernetes.workload import scaled_object
from setpoint_schemas.ports.platform import WatchedDeployment


class ServingPod(Struct, frozen=True):
    source: str
    name: str
    ip: str
    ports: dict[str, int]
    ready: bool
    annotations: dict[str, str]


async def find_pods(cluster: Cluster, watched: WatchedDeployment, installation: str) -> list[ServingPod]:
    """The deployment's running Pods, terminating ones included. A managed replica is its leader Pod, under its id."""
    if watched.control == "replicas":
        replicas = await Replicas(cluster, installation).pods(watched)
        found = {
            id_: pod for id_, pods in replicas.items() for pod in pods if pod.metadata.labels.get(LEADER) == "true"
        }
    else:
        found = {pod.name: pod for pod in await pods_of(cluster, scaled_object(watched.workload, cluster))}
    return [
        ServingPod(source, pod.name, pod.status.ip, _ports(pod), pod.ready, pod.metadata.annotations)
        for source, pod in found.items()
        if pod.status.phase == "Running" and pod.status.ip
    ]


def _ports(pod: Pod) -> dict[str, int]:
    ports = (port for container in pod.spec.containers for port in container.ports)
    return {port.name or str(port.container_port): port.container_port for port in ports}
