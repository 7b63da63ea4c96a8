"""What a spec's `workload` means on Kubernetes."""

import re
from typing import Any

from msgspec import Struct

from setpoint_adapters.kubernetes.cluster import Cluster, NotFound
from setpoint_adapters.kubernetes.objects import PAUSED, AnyObject, Object
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import shown
from setpoint_schemas.ports.platform import Watched, WatchedDeployment
from setpoint_schemas.values import Opaque

_API_VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "ConfigMap": "v1",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
}
_KINDS = {kind.lower(): kind for kind in _API_VERSIONS}

# These become parts of a URL.
_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_PATTERNS = {"namespace": _NAME, "name": _NAME, "kind": r"[A-Za-z0-9]{1,63}", "apiVersion": rf"({_NAME}/)?[a-z0-9]+"}
_REFERENCE_FIELDS = ("kind", "name", "apiVersion", "api_version")


class Reference(Struct, frozen=True):
    """One object in a namespace."""

    api_version: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def pods_path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods"

    async def collection(self, cluster: Cluster) -> str:
        return await cluster.collection(self.api_version, self.kind, self.namespace)

    async def path(self, cluster: Cluster) -> str:
        return f"{await self.collection(cluster)}/{self.name}"

    async def read(self, cluster: Cluster) -> AnyObject:
        path = await self.path(cluster)
        try:
            return await cluster.get(path, AnyObject)
        except NotFound:  # The server's own message leaves the namespace out, which is as often the mistake.
            raise NotFound(f"there is no {self}") from None


def is_on_kubernetes(watched: Watched) -> bool:
    if not isinstance(watched, WatchedDeployment):
        return False
    names_something = bool(watched.workload) or watched.control == "replicas"
    return names_something and watched.workload.get("platform", "kubernetes") == "kubernetes"


def namespace_of(workload: Opaque, cluster: Cluster) -> str:
    """The workload's namespace.

    Every use of a workload passes here, so unknown fields are refused here too: a misspelt one would leave its default
    in force, and so name another object.
    """
    _refuse_unknown(workload, (*_REFERENCE_FIELDS, "namespace", "config", "platform"), "workload")
    return _text(workload, "namespace", cluster.namespace, "workload")


def scaled_object(workload: Opaque, cluster: Cluster) -> Reference:
    return _reference(workload, "Deployment", namespace_of(workload, cluster), "workload")


def configured_object(workload: Opaque, cluster: Cluster) -> Reference:
    """The object that holds the backend's settings: the one in `workload.config`, else the workload itself."""
    match workload.get("config"):
        case None:
            return scaled_object(workload, cluster)
        case dict(written):
            _refuse_unknown(written, _REFERENCE_FIELDS, "workload.config")
            return _reference(written, "ConfigMap", namespace_of(workload, cluster), "workload.config")
        case other:
            raise Refused(f"workload.config: expected a mapping with kind and name, got {shown(other)}")


def refuse_if_paused(found: Object, what: object) -> None:
    if found.paused:
        raise Refused(f"{what} is paused; remove its {PAUSED} annotation to resume")


def _refuse_unknown(written: Opaque, known: tuple[str, ...], where: str) -> None:
    if (unknown := min(written.keys() - known, default=None)) is not None:
        raise Refused(f"{where}: unknown field {shown(unknown)}; {suggest(unknown, known)}")


def _reference(written: Opaque, default_kind: str, namespace: str, where: str) -> Reference:
    kind = _text(written, "kind", default_kind, where)
    kind = _KINDS.get(kind.lower(), kind)
    api_version = written.get("api_version", _API_VERSIONS.get(kind))
    if api_version is None and "apiVersion" not in written:
        raise Refused(f"{where}.apiVersion: required for the kind {kind}; without it, {suggest(kind, _API_VERSIONS)}")
    api_version = _text(written, "apiVersion", api_version, where)
    return Reference(api_version, kind, namespace, _text(written, "name", None, where))


def _text(written: Opaque, key: str, default: Any, where: str) -> str:
    value = written.get(key, default)
    if value is None:
        raise Refused(f"{where}.{key}: this field is required")
    if isinstance(value, bool) or not isinstance(value, str | int) or not re.fullmatch(_PATTERNS[key], str(value)):
        raise Refused(f"{where}.{key}: {shown(value)} is not a valid Kubernetes {key}")
    return str(value)
