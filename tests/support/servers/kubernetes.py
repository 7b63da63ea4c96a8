"""A Kubernetes control plane without nodes: Pods stay Pending until a test patches their status."""

import json
import secrets
import ssl
import urllib.request

from support.servers.fetch import program
from support.servers.process import HOST, Server, free_port
from support.servers.tls import issue_certificates

CONTROLLERS = "deployment,replicaset,statefulset,garbagecollector,namespace"


class Kubernetes(Server):
    """`kubeconfig` is an administrator's, made of `url`, `ca_file` and `token`."""

    def __init__(self) -> None:
        self._etcd = program("etcd")
        self._api_server = program("kube-apiserver", "kubernetes-server")
        self._controllers = program("kube-controller-manager", "kubernetes-server")
        super().__init__()
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.token = secrets.token_hex()
        self.ca_file, self._server_file = issue_certificates(self.folder)
        self.kubeconfig = self.folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(self._admin_config()))
        self._etcd_url, self._etcd_peer_url = (f"http://{HOST}:{free_port()}" for _ in range(2))

    def start(self) -> None:
        self._start_etcd()
        self._start_api_server()
        self._start_controllers()

    def _start_etcd(self) -> None:
        self.spawn(
            "etcd",
            self._etcd,
            "--data-dir=etcd",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._etcd_peer_url}",
            f"--initial-advertise-peer-urls={self._etcd_peer_url}",
            f"--initial-cluster=default={self._etcd_peer_url}",
        ).wait_for_output("ready to serve client requests")

    def _start_api_server(self) -> None:
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.spawn(
            "kube-apiserver",
            self._api_server,
            f"--etcd-servers={self._etcd_url}",
            "--watch-cache=false",  # The cache needs watch progress requests, which etcd 3.4.16 lacks.
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--external-hostname={HOST}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self._server_file}",
            f"--tls-private-key-file={self._server_file}",
            f"--service-account-key-file={self._server_file}",
            f"--service-account-signing-key-file={self._server_file}",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
        ).wait_until(lambda: self._answers("/readyz") and self._answers("/api/v1/namespaces/default"))

    def _start_controllers(self) -> None:
        self.spawn(
            "kube-controller-manager",
            self._controllers,
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--secure-port=0",
            "--leader-elect=false",
        )

    def _answers(self, path: str) -> bool:
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        try:
            urllib.request.urlopen(request, timeout=5, context=ssl.create_default_context(cafile=self.ca_file)).close()
        except OSError:
            return False
        return True

    def _admin_config(self) -> dict[str, object]:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": "default"}}],
            "current-context": "test",
        }
