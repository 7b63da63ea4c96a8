"""Finds what to scrape on Kubernetes."""

from setpoint_adapters.kubernetes import Cluster, find_pods, is_on_kubernetes
from setpoint_adapters.kubernetes.workload import namespace_of
from setpoint_adapters.metric_formats.endpoints import Endpoint, pod_url
from setpoint_adapters.metric_formats.settings import Target
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_schemas import Refused
from setpoint_schemas.ports.platform import WatchedDeployment


async def pod_endpoints(
    cluster: Cluster, installation: str, watched: WatchedDeployment, target: Target
) -> list[Endpoint]:
    if not is_on_kubernetes(watched):
        return []
    endpoints, faults, namespace = [], [], namespace_of(watched.workload, cluster)
    for pod in await find_pods(cluster, watched, installation):
        try:
            url = pod_url(target, pod.ip, pod.ports, pod.annotations)
        except Refused as error:
            faults.append(f"{pod.name}: {error}")
        else:
            origin = Origin(watched.app, watched.deployment, pod.source)
            endpoints.append(Endpoint(origin, url, target, pod.ready, namespace, pod.name))
    if faults and not endpoints:
        raise Refused(faults[0])
    return endpoints
