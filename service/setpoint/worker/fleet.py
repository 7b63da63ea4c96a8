"""The whole fleet as the store has it, for any process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from msgspec import DecodeError, Struct

from setpoint.core.engine.owner import NewerFormat, Owner, load
from setpoint.worker.formats import CHECKPOINT, SNAPSHOT, Checkpoint, Codec, Pulse
from setpoint_schemas import Refused
from setpoint_schemas.conditions import ConditionType
from setpoint_schemas.ports import Store
from setpoint_schemas.replica_status import RolloutPhase
from setpoint_schemas.status import AppStatus, DeploymentStatus, Status
from setpoint_schemas.topics import partition_of
from setpoint_schemas.values import InstanceState, Mode

NO_SUMMARY = b""  # Of an owner that is gone, but still has a snapshot.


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
    """An owner at a glance. `conditions` includes those of its deployments."""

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
    return [summary for data in (await store.summaries(partition)).values() if (summary := SUMMARY.salvage(data))]


class Sighting(Struct, frozen=True):
    """An owner as it was stored, its status, and the last sign of life from its worker."""

    owner: Owner
    status: Status
    pulse: Pulse | None


class FleetReader:
    """An owner is stored whenever it sends something, and otherwise every 1 to 20 s, by the size of the fleet.

    Without `partitions`, it takes their number from the store, and so needs no Kafka.
    """

    def __init__(self, store: Store, partitions: int | None = None) -> None:
        self._store = store
        self._partitions = partitions

    async def pulses(self) -> list[Pulse | None]:
        """By partition."""
        checkpoints = [await self._checkpoint(partition) for partition in range(await self._count())]
        return [checkpoint.pulse if checkpoint else None for checkpoint in checkpoints]

    async def summaries(self) -> list[Summary]:
        """Of all owners, by name."""
        found: list[Summary] = []
        for partition in range(await self._count()):
            with _readable("the fleet"):
                found += await read_summaries(self._store, partition)
            await asyncio.sleep(0)  # A store in memory never yields, and a worker may share this loop.
        return sorted(found, key=attrgetter("owner"))

    async def owner(self, name: str) -> Owner | None:
        return await self._owner(partition_of(name, await self._count()), name)

    async def look(self, name: str) -> Sighting | None:
        partition = partition_of(name, await self._count())
        checkpoint = await self._checkpoint(partition)  # First, so that the snapshot is at least as new.
        owner = await self._owner(partition, name)
        if owner is None or (status := owner.status(_unchanged_until(owner, checkpoint))) is None:
            return None
        return Sighting(owner, status, checkpoint.pulse if checkpoint else None)

    async def status(self, name: str) -> Status | None:
        return sighting.status if (sighting := await self.look(name)) else None

    async def _owner(self, partition: int, name: str) -> Owner | None:
        data = await self._store.snapshot(partition, name)
        with _readable(f"the state of {name}"):
            state = SNAPSHOT.decode(data).state if data else None
            return load(state) if state else None

    async def _count(self) -> int:
        if self._partitions is not None:
            return self._partitions
        if (checkpoint := await self._checkpoint(0)) is None:
            raise Refused("no worker has saved anything in this Redis under this prefix: check both, or start a worker")
        return checkpoint.pulse.partitions

    async def _checkpoint(self, partition: int) -> Checkpoint | None:
        data = await self._store.checkpoint(partition)
        with _readable("the fleet"):
            return CHECKPOINT.salvage(data)


def _unchanged_until(owner: Owner, checkpoint: Checkpoint | None) -> float:
    """An owner that hears nothing is not stored again, but its silences still grow."""
    if checkpoint is None:
        return owner.as_of
    all_saved = checkpoint.resume.offset == checkpoint.processed
    return max(owner.as_of, min(owner.due, checkpoint.pulse.at if all_saved else checkpoint.resume.clock))


@contextmanager
def _readable(what: str) -> Iterator[None]:
    try:
        yield
    except (DecodeError, NewerFormat) as error:
        raise Refused(f"cannot read {what}: {error}") from None
