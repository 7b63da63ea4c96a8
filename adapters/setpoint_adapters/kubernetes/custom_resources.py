"""The custom resources that hold specs: their status, and the requests that read and write them."""

import hashlib
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from setpoint_adapters.kubernetes.cluster import AlreadyExists, Cluster
from setpoint_adapters.kubernetes.objects import Metadata, Object
from setpoint_adapters.kubernetes.watches import Watches
from setpoint_schemas.accepted import Manager
from setpoint_schemas.kinds import GROUP, KINDS, VERSION
from setpoint_schemas.values import doc

FINALIZER = f"{GROUP}/stop-what-it-started"


class _Status(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class ObjectCondition(_Status, frozen=True, kw_only=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int


class LastScale(_Status, frozen=True, kw_only=True):
    time: datetime
    reason: str
    detail: str


class DeploymentSummary(_Status, frozen=True, kw_only=True):
    mode: str
    target: int | None = None
    replicas: int | None = None
    ready: int | None = None
    last_scale: LastScale | None = None


class ObjectStatus(_Status, frozen=True, kw_only=True):
    """What Setpoint wants for the app or the pool, and what it has seen."""

    observed_generation: Annotated[int, doc("The generation that the conditions are about.")] = 0
    conditions: Annotated[list[ObjectCondition], doc("Accepted, Ready, and each of Setpoint's that holds.")] = []
    attention: Annotated[str | None, doc("The types of the conditions that need attention.")] = None
    target: Annotated[int | None, doc("The replicas of all its deployments, or the instances, that are wanted.")] = None
    ready: Annotated[int | None, doc("How many of them are ready.")] = None
    capacity: Annotated[dict[str, float], doc("The resources that a pool has.")] = {}
    deployments: Annotated[dict[str, DeploymentSummary], doc("By name.")] = {}


class ObjectEvent(Struct, frozen=True, kw_only=True):
    """A Kubernetes Event about an object. Two with the same `key` are recorded once."""

    key: str
    time: datetime
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


class SpecObject(Object, frozen=True, kw_only=True):
    """A ScaledApp or a CapacityPool."""

    kind: str
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}

    def __str__(self) -> str:
        return f"{self.kind} {self.metadata.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"{KINDS[self.kind].path(self.metadata.namespace)}/{self.name}"

    @property
    def owner_field(self) -> str:
        return KINDS[self.kind].field

    @property
    def generation(self) -> int:
        return self.metadata.generation or 0

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def manager(self) -> Manager:
        return Manager(name=str(self), revision=f"{self.metadata.uid}/{self.generation}")

    def last_status(self) -> ObjectStatus:
        """The status as Setpoint last wrote it, or an empty one if someone has written something else there."""
        try:
            return msgspec.convert(self.status, ObjectStatus)
        except msgspec.ValidationError:
            return ObjectStatus()


class CustomResources:
    """Setpoint's objects in some namespaces of one cluster, or with no `namespaces` in all of them."""

    def __init__(self, cluster: Cluster, namespaces: Collection[str] = ()) -> None:
        self.default_namespace = cluster.namespace
        self.collections = [kind.path(namespace) for kind in KINDS.values() for namespace in namespaces or [""]]
        self._cluster = cluster
        self._watches = Watches(cluster)

    async def find(self, collection: str) -> list[SpecObject]:
        return await self._cluster.find(collection, SpecObject)

    async def watch(self, collection: str, changed: Callable[[Metadata], None]) -> None:
        await self._watches.listen(collection, changed)

    async def set_finalizer(self, resource: SpecObject, present: bool) -> None:
        metadata = resource.metadata
        if (FINALIZER in metadata.finalizers) != present:
            finalizers = [each for each in metadata.finalizers if each != FINALIZER] + [FINALIZER] * present
            # The list is written whole, so the version keeps another controller's change to it from being undone.
            patch = {"finalizers": finalizers, "resourceVersion": metadata.resource_version}
            await self._cluster.patch(resource.path, {"metadata": patch})

    async def write_status(self, resource: SpecObject, status: ObjectStatus) -> None:
        await self._cluster.set_field(f"{resource.path}/status", "status", status)

    async def record(self, resource: SpecObject, event: ObjectEvent) -> None:
        metadata = resource.metadata
        digest = hashlib.sha256(f"{metadata.uid} {event.key}".encode()).hexdigest()[:16]
        subject = {"apiVersion": f"{GROUP}/{VERSION}", "kind": resource.kind, "uid": metadata.uid}
        body = {
            "metadata": {"name": f"{resource.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": subject | {"namespace": metadata.namespace, "name": resource.name},
            "source": {"component": "setpoint"},
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "firstTimestamp": event.time,
            "lastTimestamp": event.time,
            "count": 1,
        }
        with suppress(AlreadyExists):
            await self._cluster.create(f"/api/v1/namespaces/{metadata.namespace}/events", body)
