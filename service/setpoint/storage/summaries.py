"""The short record of each owner that is stored beside its snapshot, so that listing all owners decodes no state."""

from msgspec import Struct

from setpoint.storage.formats import Codec
from setpoint_schemas.conditions import ConditionType
from setpoint_schemas.ports import Store
from setpoint_schemas.replica_status import RolloutPhase
from setpoint_schemas.status import AppStatus, DeploymentStatus, Status
from setpoint_schemas.values import InstanceState, Mode

NO_SUMMARY = b""  # Stored for a deleted owner while its tombstone remains.


class DeploymentSummary(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    mode: Mode
    policy: str
    retiring: bool
    target: int | None
    replicas: int | None
    ready: int | None
    max_replicas: int
    load: float | None
    rate: float | None
    rollout: RolloutPhase | None
    conditions: tuple[ConditionType, ...]


class Summary(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The figures that lists and gauges show of an owner. `conditions` includes those of its deployments."""

    owner: str
    kind: str
    as_of: float
    deleting: bool = False
    conditions: tuple[ConditionType, ...] = ()
    deployments: tuple[DeploymentSummary, ...] = ()
    mode: Mode = "active"
    instances: dict[InstanceState, int] | None = None
    hourly_cost: float | None = None
    launch_errors: int = 0


SUMMARY = Codec(Summary)


def summarize(status: Status) -> Summary:
    conditions = tuple(dict.fromkeys(condition.type for condition in status.conditions if not condition.routine))
    if isinstance(status, AppStatus):
        return Summary(
            owner=status.app,
            kind="app",
            as_of=status.as_of,
            deleting=status.deleting,
            conditions=conditions,
            deployments=tuple(_deployment(name, each) for name, each in status.deployments.items()),
        )
    return Summary(
        owner=status.pool,
        kind="pool",
        as_of=status.as_of,
        deleting=status.deleting,
        conditions=conditions,
        mode=status.mode,
        instances=status.states,
        hourly_cost=status.fact.hourly_cost,
        launch_errors=len(status.launch_errors),
    )


def _deployment(name: str, status: DeploymentStatus) -> DeploymentSummary:
    rollout = status.fleet.rollout if status.fleet else None
    return DeploymentSummary(
        name=name,
        mode=status.mode,
        policy=status.policy,
        retiring=status.retiring,
        target=status.goal.target,
        replicas=status.fact.replicas,
        ready=status.fact.ready,
        max_replicas=status.goal.max_replicas,
        load=status.inputs.load,
        rate=status.inputs.rate,
        rollout=rollout.phase if rollout else None,
        conditions=tuple(condition.type for condition in status.conditions if not condition.routine),
    )


async def read_summaries(store: Store, partition: int) -> list[Summary]:
    stored = await store.summaries(partition)
    return [summary for data in stored.values() if (summary := SUMMARY.decode_or_none(data))]
