"""The whole fleet as the store has it, for any process."""

from msgspec import Struct

from setpoint.core.owner import NewerFormat, Owner, load
from setpoint.worker.formats import SNAPSHOT, Codec
from setpoint_schemas import Refused
from setpoint_schemas.conditions import ConditionType
from setpoint_schemas.ports import Store
from setpoint_schemas.status import AppStatus, DeploymentStatus, Status, TrendPoint
from setpoint_schemas.topics import partition_of
from setpoint_schemas.values import InstanceState, Mode

NO_SUMMARY = b""  # Of an owner that is gone, but still has a snapshot.


class DeploymentSummary(Struct, frozen=True, gc=False):
    name: str
    mode: Mode
    policy: str
    target: int | None
    ready: int | None
    max_replicas: int
    load: float | None
    rate: float | None
    conditions: tuple[ConditionType, ...]


class Summary(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An owner at a glance. `conditions` includes those of its deployments."""

    owner: str
    kind: str
    as_of: float
    deleting: bool = False
    conditions: tuple[ConditionType, ...] = ()
    deployments: tuple[DeploymentSummary, ...] = ()
    instances: dict[InstanceState, int] | None = None
    hourly_cost: float | None = None


SUMMARY = Codec(Summary)


def summarize(status: Status) -> Summary:
    conditions = tuple(dict.fromkeys(condition.type for condition in status.conditions))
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
        instances=status.states,
        hourly_cost=status.fact.hourly_cost,
    )


def _deployment(name: str, status: DeploymentStatus) -> DeploymentSummary:
    goal, inputs = status.goal, status.inputs
    conditions = tuple(condition.type for condition in status.conditions)
    ready = status.fact.ready
    return DeploymentSummary(
        name, status.mode, status.policy, goal.target, ready, goal.max_replicas, inputs.load, inputs.rate, conditions
    )


async def read_summaries(store: Store, partition: int) -> list[Summary]:
    return [summary for data in (await store.summaries(partition)).values() if (summary := SUMMARY.salvage(data))]


class FleetReader:
    """An owner is stored whenever it sends something, and otherwise every 1 to 20 s, by the size of the fleet."""

    def __init__(self, store: Store, partitions: int) -> None:
        self._store = store
        self._partitions = partitions

    async def summaries(self) -> list[Summary]:
        """Of all owners, by name."""
        try:
            parts = [await read_summaries(self._store, partition) for partition in range(self._partitions)]
        except NewerFormat as error:
            raise Refused(f"cannot read the fleet: {error}") from None
        return sorted((summary for part in parts for summary in part), key=lambda summary: summary.owner)

    async def owner(self, name: str) -> Owner | None:
        data = await self._store.snapshot(partition_of(name, self._partitions), name)
        try:
            state = SNAPSHOT.decode(data).state if data else None
            return load(state) if state else None
        except (ValueError, NewerFormat) as error:
            raise Refused(f"cannot read the state of {name}: {error}") from None

    async def status(self, name: str) -> Status | None:
        owner = await self.owner(name)
        return owner.status() if owner else None

    async def trend(self, app: str, deployment: str) -> list[TrendPoint]:
        owner = await self.owner(app)
        return owner.trend(deployment) if owner else []
