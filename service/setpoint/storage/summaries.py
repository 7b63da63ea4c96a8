"""The short record of each owner that is stored beside its snapshot, so that listing all owners decodes no state."""

from collections.abc import Iterable

from msgspec import Struct

from setpoint.storage.formats import Codec
from setpoint_schemas.conditions import Condition, ConditionType
from setpoint_schemas.ports import Store
from setpoint_schemas.replica_status import RolloutPhase
from setpoint_schemas.status import AppStatus, DeploymentStatus, Status
from setpoint_schemas.values import InstanceState, Mode

NO_SUMMARY = b""  # Stored for a deleted owner while its tombstone remains.
FORGOTTEN_PIN_S = 86_400.0  # The alert SetpointPinForgotten waits as long.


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
    attention_since: float | None = None


class FixedCapacity(Struct, frozen=True, gc=False):
    capacity: dict[str, float]
    granted: dict[str, float]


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
    attention_since: float | None = None  # Of the conditions that are the owner's own, and no deployment's.
    fixed: FixedCapacity | None = None  # Of a fixed pool.

    @property
    def own_conditions(self) -> tuple[ConditionType, ...]:
        """The conditions of the owner as a whole, which no deployment has."""
        of_deployments = {condition for each in self.deployments for condition in each.conditions}
        return tuple(condition for condition in self.conditions if condition not in of_deployments)


SUMMARY = Codec(Summary)


def summarize(status: Status) -> Summary:
    conditions = tuple(dict.fromkeys(condition.type for condition in status.conditions if not condition.routine))
    attention_since = _attention_since((each for each in status.conditions if each.deployment is None), status.as_of)
    if isinstance(status, AppStatus):
        return Summary(
            owner=status.app,
            kind="app",
            as_of=status.as_of,
            deleting=status.deleting,
            conditions=conditions,
            deployments=tuple(_deployment(name, each, status.as_of) for name, each in status.deployments.items()),
            attention_since=attention_since,
        )
    division = status.division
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
        attention_since=attention_since,
        fixed=FixedCapacity(division.capacity, division.granted) if division and division.fixed else None,
    )


def _deployment(name: str, status: DeploymentStatus, now: float) -> DeploymentSummary:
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
        attention_since=_attention_since(status.conditions, now),
    )


def _needs_attention(condition: Condition, now: float) -> bool:
    """Whether someone should look. A pin is deliberate, until it has lasted so long that it may be forgotten."""
    return now - condition.since >= FORGOTTEN_PIN_S if condition.type == "Pinned" else not condition.routine


def _attention_since(conditions: Iterable[Condition], now: float) -> float | None:
    return min((each.since for each in conditions if _needs_attention(each, now)), default=None)


async def read_summaries(store: Store, partition: int) -> list[Summary]:
    stored = await store.summaries(partition)
    return [summary for data in stored.values() if (summary := SUMMARY.decode_or_none(data))]
