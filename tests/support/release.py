"""The Helm chart on a real API server. This plays the kubelet: it runs a Deployment's container as a process."""

import base64
import json
import os
import re
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from support.installation import SETPOINT
from support.kube import Kube
from support.pages import page
from support.servers import Process, free_port, program

CHART = Path(__file__).parents[2] / "deploy" / "chart"
RESTRICTED = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}


def helm(*arguments, values):
    command = [program("helm", "kubernetes-helm"), *arguments, "--values", "-"]
    values = {"image": {"repository": "registry.example.com/setpoint"}} | values
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


class Release(ExitStack):
    """In a new namespace that admits only restricted Pods. Leaving `with` kills what was started."""

    def __init__(self, server, namespace, folder):
        super().__init__()
        self.kube = self.enter_context(Kube(server, namespace))
        self.kube.patch(self.kube.core, RESTRICTED)
        self.addresses = {}
        self._server, self._folder, self._numbers = server, folder, count(1)

    def attempt(self, *flags, chart=CHART, **values):
        where = "--kubeconfig", self._server.kubeconfig, "--namespace", self.kube.namespace
        return helm("upgrade", "--install", "setpoint", chart, *where, *flags, values=values)

    def install(self, *flags, **values):
        done = self.attempt(*flags, **values)
        assert done.returncode == 0, done.stderr

    def pod_spec(self, component):
        return self.kube.get(f"{self.kube.apps}/deployments/setpoint-{component}")["spec"]["template"]["spec"]

    def start(self, component, spec=None):
        """Runs the container of a component's Deployment, or of another Pod `spec`."""
        folder = self._folder / f"{component}-{next(self._numbers)}"
        folder.mkdir()
        spec = spec or self.pod_spec(component)
        [container] = spec["containers"]
        paths = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
        places = {paths[each["name"]]: self._place(each, folder) for each in spec["volumes"]}
        mounted = re.compile("|".join(sorted(places, key=len, reverse=True)))

        def local(text):
            return mounted.sub(lambda path: str(places[path[0]]), text)

        for volume in spec["volumes"]:
            self._mount(volume, self._place(volume, folder), local)
        variables = {each["name"]: local(each["value"]) for each in container["env"]}
        arguments = list(map(local, container["args"]))
        if "serviceAccountName" in spec:
            variables["KUBECONFIG"] = str(self.kubeconfig(spec["serviceAccountName"], folder))
        for port in container.get("ports", []):
            self.addresses[component] = f"127.0.0.1:{free_port()}"
            arguments[arguments.index(f"0.0.0.0:{port['containerPort']}")] = self.addresses[component]
        return self.enter_context(Process([*SETPOINT, *arguments], folder / f"{component}.log", os.environ | variables))

    def probes(self, component):
        """A test of whether it passes them all."""
        [container] = self.pod_spec(component)["containers"]
        paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
        return lambda: all(page(self.addresses[component], path) for path in paths)

    def kubeconfig(self, account, folder):
        token = self.kube.create(f"{self.kube.core}/serviceaccounts/{account}/token", {"spec": {}})["status"]["token"]
        config = json.loads(self._server.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        config["contexts"][0]["context"]["namespace"] = self.kube.namespace
        (folder / "kubeconfig").write_text(json.dumps(config))
        return folder / "kubeconfig"

    def may(self, component, verb, resource, namespace):
        """`resource` is such as `deployments.apps/scale`."""
        whole, _, subresource = resource.partition("/")
        plural, _, group = whole.partition(".")
        asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": namespace}
        user = f"system:serviceaccount:{self.kube.namespace}:setpoint-{component}"
        review = {"spec": {"user": user, "resourceAttributes": asked}}
        return self.kube.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]

    def _place(self, volume, folder):
        """A claim's folder outlives its Pod."""
        claim = volume.get("persistentVolumeClaim")
        return self._folder / claim["claimName"] if claim else folder / volume["name"]

    def _mount(self, volume, folder, local):
        folder.mkdir(exist_ok=True)
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            if "configMap" in source:
                data = self.kube.get(f"{self.kube.core}/configmaps/{source['configMap']['name']}")["data"]
                for name, text in data.items():
                    (folder / name).write_text(local(text))
            elif "secret" in source:
                data = self.kube.get(f"{self.kube.core}/secrets/{source['secret']['name']}")["data"]
                for item in source["secret"]["items"]:
                    (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
            else:
                self.kube.get(f"{self.kube.core}/persistentvolumeclaims/{source['persistentVolumeClaim']['claimName']}")
