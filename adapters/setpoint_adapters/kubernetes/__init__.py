"""Kubernetes, for the actuator and the scraper. It needs the `kubernetes` extra."""

from setpoint_adapters.kubernetes.cluster import Cluster, open_cluster
from setpoint_adapters.kubernetes.platform import Kubernetes
from setpoint_adapters.kubernetes.serving import ServingPod, find_pods
from setpoint_adapters.kubernetes.workload import is_on_kubernetes

__all__ = ["Cluster", "Kubernetes", "ServingPod", "find_pods", "is_on_kubernetes", "open_cluster"]
