"""Steers a ReplicaSet's choice of the Pods to remove, through the annotation that it reads."""

from collections.abc import Sequence
from contextlib import suppress

from setpoint_adapters.kubernetes.cluster import Cluster, NotFound
from setpoint_adapters.kubernetes.objects import Pod

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_SET_BY_SETPOINT = "setpoint/deletion-cost"  # A copy of the cost, which tells Setpoint's from someone else's.


async def mark_for_removal(cluster: Cluster, pods: Sequence[Pod], least_loaded: Sequence[str], surplus: int) -> None:
    """Gives the `surplus` least loaded Pods a cost below the default, and takes it from those that had one before.

    A Pod whose cost someone else has set keeps that cost.
    """
    own = {pod.name: pod for pod in pods if not pod.terminating and _cost(pod) == _cost(pod, _SET_BY_SETPOINT)}
    chosen = [name for name in least_loaded if name in own][:surplus]
    costs = {name: str(rank - len(chosen)) for rank, name in enumerate(chosen)}
    for name, pod in own.items():
        if (cost := costs.get(name)) != _cost(pod):
            with suppress(NotFound):
                await cluster.patch(
                    pod.path, {"metadata": {"annotations": {DELETION_COST: cost, _SET_BY_SETPOINT: cost}}}
                )


def _cost(pod: Pod, annotation: str = DELETION_COST) -> str | None:
    return pod.metadata.annotations.get(annotation)
