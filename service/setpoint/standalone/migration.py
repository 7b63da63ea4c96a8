"""Moves a state folder to Kafka and Redis. Each owner keeps its whole state, so the move itself changes no count."""

import secrets
from contextlib import suppress

from msgspec.structs import replace

from setpoint.storage.formats import CHECKPOINT, SNAPSHOT, Checkpoint, Position
from setpoint.worker.outbox import slices
from setpoint.worker.partition import OPERATOR_REQUESTS
from setpoint_adapters.bus import Bus, read_to_end
from setpoint_schemas import Refused, decode_command, decode_event
from setpoint_schemas.events import Event
from setpoint_schemas.ports import Commit, Fenced, Lease, Outgoing, Store
from setpoint_schemas.topics import partition_of

ONLY_PARTITION = 0


async def copy_state(old_bus: Bus, old_store: Store, bus: Bus, store: Store) -> int:
    """Copies all that a stopped `setpoint run` knows, and returns the number of apps and pools.

    A copy that was interrupted may be repeated. Workers may already run at the destination: they load the state anew.
    """
    stored = await old_store.acquire(Lease(ONLY_PARTITION, secrets.token_hex(16)))
    checkpoint = CHECKPOINT.decode_or_none(stored.checkpoint)
    if checkpoint is None or checkpoint.resume.offset != checkpoint.processed or stored.outbox:
        raise Refused("`setpoint run` did not save everything: start it, stop it with Ctrl-C or SIGTERM, and try again")
    specs = await old_bus.specs()
    if others := [name for name, each in (await bus.specs()).items() if each.spec and each != specs.get(name)]:
        raise Refused(f"{bus.topics.specs} already holds other specs, such as {others[0]}; the destination must be new")

    for records in slices([bus.spec_record(accepted) for accepted in specs.values()]):
        await bus.send(records)
    summaries = await old_store.summaries(ONLY_PARTITION)
    heartbeat = replace(checkpoint.heartbeat, partitions=bus.partitions)
    ends = await bus.log.offsets(bus.topics.events)
    for partition in range(bus.partitions):
        here = Position(ends[partition].stop, checkpoint.resume.clock)
        owners = [owner for owner in stored.snapshots if partition_of(owner, bus.partitions) == partition]
        commit = Commit(
            number=0,
            checkpoint=CHECKPOINT.encode(Checkpoint(here, here.offset, heartbeat)),
            snapshots={owner: _at_offset(stored.snapshots[owner], here.offset) for owner in owners},
            summaries={owner: summaries[owner] for owner in owners if owner in summaries},
        )
        await _take_over_and_commit(store, partition, commit)
    for records in slices(await _unexpired_commands(old_bus)):
        await bus.send(records)
    await bus.publish(await _unread_requests(old_bus, checkpoint.processed))
    return sum(bool(accepted.spec) for accepted in specs.values())


def _at_offset(snapshot: bytes, offset: int) -> bytes:
    return SNAPSHOT.encode(replace(SNAPSHOT.decode(snapshot), offset=offset))


async def _take_over_and_commit(store: Store, partition: int, commit: Commit) -> None:
    while True:
        with suppress(Fenced):  # A worker has taken the partition back.
            lease = Lease(partition, secrets.token_hex(16))
            await store.commit(lease, replace(commit, number=(await store.acquire(lease)).number + 1))
            return


async def _unexpired_commands(bus: Bus) -> list[Outgoing]:
    """The actuator may have been stopped before it carried these out, and a repeat does no harm."""
    return [
        Outgoing(bus.topics.commands, record.key, record.value, record.headers)
        async for record in read_to_end(bus.log, bus.topics.commands)
        if record.value and decode_command(record.value).expires > bus.clock.now()
    ]


async def _unread_requests(bus: Bus, offset: int) -> list[Event]:
    """Returns what operators have sent since the process stopped. Everything else is sent again by its source."""
    events: list[Event] = []
    async with bus.log.read(bus.topics.events, {ONLY_PARTITION: offset}) as reader:
        while batches := await reader.poll(0.1):
            events += [decode_event(record.value or b"") for record in batches[ONLY_PARTITION]]
    return [event for event in events if isinstance(event, OPERATOR_REQUESTS)]
