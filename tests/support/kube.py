"""A test's own hands on the API server. It also plays the scheduler and the kubelet."""

import ssl
import subprocess

import httpx2

from support.servers import program, wait_until

READY = {"type": "Ready", "status": "True"}
POD_SPEC = {"containers": [{"name": "server", "image": "vllm", "ports": [{"name": "http", "containerPort": 8000}]}]}


def kubectl(server, *arguments, stdin=""):
    options = f"--kubeconfig={server.kubeconfig}", f"--cache-dir={server.folder / 'kubectl'}"
    command = [program("kubectl", "kubernetes-client"), *options, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Kube:
    """An administrator, with a new namespace."""

    def __init__(self, server, namespace):
        self.namespace = namespace
        self.core = f"/api/v1/namespaces/{namespace}"
        self.apps = f"/apis/apps/v1/namespaces/{namespace}"
        self.http = httpx2.Client(
            base_url=server.url,
            verify=ssl.create_default_context(cafile=server.ca_file),
            headers={"Authorization": f"Bearer {server.token}"},
            timeout=60,
        )
        self.create("/api/v1/namespaces", {"metadata": {"name": namespace}})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def get(self, path):
        return self._checked(self.http.get(path))

    def create(self, path, body, **query):
        return self._checked(self.http.post(path, json=body, params={"fieldValidation": "Strict", **query}))

    def patch(self, path, body):
        return self._checked(self.http.patch(path, json=body, headers={"Content-Type": "application/merge-patch+json"}))

    def delete(self, path):
        return self._checked(self.http.delete(path, params={"gracePeriodSeconds": 0}))

    def workload(self, name, replicas, kind="Deployment", pod_spec=POD_SPEC, labels=None):
        labels = labels or {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod_spec}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        self.create(f"{self.apps}/{kind.lower()}s", {"metadata": {"name": name}, "spec": spec})
        return {"namespace": self.namespace, "kind": kind, "name": name}

    def replicas(self, name, kind="Deployment"):
        return self.get(f"{self.apps}/{kind.lower()}s/{name}")["spec"]["replicas"]

    def autoscaler(self, name):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        path = f"/apis/autoscaling/v2/namespaces/{self.namespace}/horizontalpodautoscalers"
        self.create(path, {"metadata": {"name": f"{name}-hpa"}, "spec": {"scaleTargetRef": target, "maxReplicas": 9}})
        return f"{path}/{name}-hpa"

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.get(f"{self.core}/pods")["items"]}

    def wait_for_pods(self, count):
        return wait_until(lambda: len(pods := self.pods()) == count and pods, f"{count} Pods")

    def set_status(self, pod, **status):
        self.patch(f"{self.core}/pods/{pod}/status", {"status": status})

    def make_ready(self, pod, ip="127.0.0.1"):
        self.set_status(pod, phase="Running", conditions=[READY], podIP=ip, podIPs=[{"ip": ip}])

    def bind(self, pod, node):
        self.create(f"{self.core}/pods/{pod}/binding", {"metadata": {"name": pod}, "target": {"name": node}})

    def node(self, name, cloud_id, ready=True):
        spec, status = {"providerID": f"aws:///eu-west-1a/{cloud_id}"}, {"conditions": [READY] if ready else []}
        self.create("/api/v1/nodes", {"metadata": {"name": name}, "spec": spec, "status": status})

    @staticmethod
    def _checked(response):
        assert response.is_success, response.text
        return response.json()
