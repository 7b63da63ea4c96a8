"""A backend's settings, kept in the `spec` of an object or the `data` of a ConfigMap."""

from setpoint_adapters.kubernetes.cluster import Cluster
from setpoint_adapters.kubernetes.workload import Reference, refuse_if_paused
from setpoint_schemas import Refused
from setpoint_schemas.commands import ConfigUpdate
from setpoint_schemas.config_paths import updated
from setpoint_schemas.values import Opaque


async def update_config(cluster: Cluster, holder: Reference, update: ConfigUpdate) -> None:
    root = _root(holder)
    patch = updated({}, dict.fromkeys(update.unset) | update.set, unset=())  # In a merge patch, null removes.
    if root == "spec" and "replicas" in patch:
        raise Refused(f"config may not change the replicas of {holder}; use min_replicas, max_replicas or a pin")
    refuse_if_paused(await holder.read(cluster), holder)
    await cluster.patch(await holder.path(cluster), {root: patch})


async def read_config(cluster: Cluster, holder: Reference) -> tuple[Opaque, bool]:
    """The settings, and whether the object's controller has yet to take them in."""
    root = _root(holder)
    found = await holder.read(cluster)
    generation = found.metadata.generation
    return getattr(found, root), str(found.status.get("observedGeneration", generation)) != str(generation)


def _root(holder: Reference) -> str:
    if holder.kind == "Secret":
        raise Refused("config cannot be kept in a Secret, because what is observed is written to Kafka")
    return "data" if holder.kind == "ConfigMap" else "spec"
