"""Nodes with GPUs, a real kube-scheduler for them, and a stand-in for their kubelets."""

import json
from contextlib import ExitStack

from support.kube import READY
from support.metric_formats import Site, Vllm
from support.servers import Process, program, wait_until


class Fleet(ExitStack):
    """The scheduler, the Nodes' label and their names are the namespace's own, so other tests' Pods are left alone.

    Each running Pod has a `Vllm` in `servers`, whose metrics are served at its address in `addresses`.
    """

    def __init__(self, server, kube, folder):
        super().__init__()
        self.kube, self.name = kube, kube.namespace
        self.selector = f"fleet={self.name}"
        self.servers, self.addresses = {}, {}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(server.kubeconfig)},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"schedulerName": self.name}],
        }
        (folder / "scheduler.json").write_text(json.dumps(config))
        command = [program("kube-scheduler", "kubernetes-server"), "--config=scheduler.json", "--secure-port=0"]
        self._scheduler = self.enter_context(Process(command, folder / "kube-scheduler.log"))

    def add_node(self, name, gpus):
        path = gpu_node(self.kube, name, gpus)
        self.callback(self.kube.http.delete, path)

    def pod_spec(self, gpus=1, image="server"):
        container = {"name": "server", "image": image, "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        return {"schedulerName": self.name, "nodeSelector": {"fleet": self.name}, "containers": [container]}

    def run_until(self, condition, what):
        """Plays the kubelets until `condition` holds."""

        def step():
            self._scheduler.check()
            self._sync()
            return condition()

        return wait_until(step, what)

    def _sync(self):
        for name, pod in self.kube.pods().items():
            if "deletionTimestamp" in pod["metadata"]:
                self.kube.http.delete(f"{self.kube.core}/pods/{name}", params={"gracePeriodSeconds": 0})
                self.servers.pop(name, None)
                self.addresses.pop(name, None)
            elif "nodeName" in pod["spec"] and name not in self.servers:
                self.servers[name] = vllm = Vllm()
                self.addresses[name] = self.enter_context(Site(lambda _, vllm=vllm: vllm.page())).address
                self.kube.make_ready(name)


def gpu_node(kube, name, gpus, conditions=(READY,), **allocatable):
    """Creates a Node with the label `fleet=NAMESPACE`, and returns its path."""
    room = {"nvidia.com/gpu": gpus, "cpu": 64, "memory": "512Gi", "pods": 110, **allocatable}
    metadata = {"name": f"{kube.namespace}-{name}", "labels": {"fleet": kube.namespace}}
    status = {"capacity": room, "allocatable": room, "conditions": list(conditions)}
    kube.create("/api/v1/nodes", {"metadata": metadata, "status": status})
    path = f"/api/v1/nodes/{metadata['name']}"
    kube.patch(path, {"spec": {"taints": None}})  # As the node controller does once a new Node is Ready.
    return path
