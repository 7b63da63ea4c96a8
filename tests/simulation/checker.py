"""Judges a run by its topics and its store, against one engine that read the same log and never failed."""

from collections import defaultdict

import msgspec

from setpoint.core.engine.engine import Engine
from setpoint.storage.formats import CHECKPOINT, OUTBOX, Position
from setpoint.storage.reader import StateReader
from setpoint.worker.partition import Partition
from setpoint.worker.routing import Router
from setpoint_schemas import decode_command
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.ports import Stored
from setpoint_schemas.rejected import Rejected
from support.differences import spelled_out
from support.oracle import Oracle, conflicting_ids


class Reference(Oracle):
    def __init__(self, world):
        super().__init__()
        self.owners = {}
        for partition, segment in enumerate(world.log.topics[world.bus.topics.events].partitions):
            checkpoint = CHECKPOINT.decode(world.store.slots[partition].checkpoint)
            assert segment.end - checkpoint.processed < 10, f"partition {partition} was left unread"
            engine = Engine()
            self.read(engine, Router(world.bus, partition), segment.records[: checkpoint.processed])
            self.owners |= {name: engine.owner(name) for name in engine.names()}


def records_of(world, topic):
    return [record for segment in world.log.topics[topic].partitions for record in segment.records]


async def check(world):
    published = {record.value for record in records_of(world, world.bus.topics.commands)}
    reference, state = Reference(world), StateReader(world.store, world.bus.partitions)
    _check_identities(published)
    await _check_specs(world, reference, state)
    if world.first_flush:  # A flush rightly changes what is decided after it.
        _check_until_flush(world.bus, world.first_flush)
    else:
        assert not reference.commands - published, f"lost commands: {sorted(reference.commands - published)[:3]}"
        assert not published - reference.commands, f"stray commands: {sorted(published - reference.commands)[:3]}"
        _check_the_rest_of_the_outbox(world, reference)
        await _check_state(reference, state)


def _check_until_flush(bus, flush):
    """Checks each partition as far as its last commit. What that commit had yet to publish is in its outbox."""
    sent = {
        topic: {record.value for each in partitions for record in each} for topic, partitions in flush.written.items()
    }
    for number, slot in flush.slots.items():
        if slot.checkpoint is None:
            continue
        oracle, partition = Oracle(), Partition(bus, number, Position(), Stored())
        stored = Stored(checkpoint=slot.checkpoint, snapshots=slot.snapshots)
        diverged = oracle.follow(partition, flush.written[bus.topics.events][number], stored, bus, number)
        assert not diverged, f"before the flush, the state differs: {diverged[0]}"
        unsent = {record.value for record in OUTBOX.decode_or_none(slot.outbox) or ()}
        published = {record.value for record in flush.written[bus.topics.commands][number]}
        assert not (lost := oracle.commands - published - unsent), f"lost before the flush: {sorted(lost)[:3]}"
        stray = [each for each in published - oracle.commands if decode_command(each).ts < partition.router.clock]
        assert not stray, f"stray before the flush: {sorted(stray)[:3]}"
        events = {value for _, value in oracle.events}
        assert events <= sent[bus.topics.events] | unsent, "forwards or messages were lost before the flush"


def _check_identities(published):
    assert not conflicting_ids(published), "two different commands have one id"
    times = defaultdict(list)
    for command in sorted(map(decode_command, published), key=lambda each: each.seq):
        times[command.owner].append(command.ts)
    assert all(each == sorted(each) for each in times.values()), "seq fell for an owner"


async def _check_specs(world, reference, state):
    """Even a flush loses no operator request. The last record counts, since compaction leaves no other."""
    records = records_of(world, world.bus.topics.specs)
    last = {each.owner: each for each in (msgspec.json.decode(r.value, type=AcceptedSpec) for r in records)}
    for name, expected in reference.specs.items():
        stored = await state.owner(name)
        found = last[name].spec if name in last else None
        assert found == expected.spec, f"the specs topic is wrong about {name}"
        assert (stored.accepted().spec if stored else None) == expected.spec, f"the store is wrong about {name}"
    alive = sorted(name for name, expected in reference.specs.items() if expected.spec)
    assert [summary.owner for summary in await state.summaries()] == alive, "the summaries are wrong"


def _check_the_rest_of_the_outbox(world, reference):
    logged = records_of(world, world.bus.topics.events)
    written = {(where, record.value) for record in logged for where in (record.partition, None)}
    assert reference.events <= written, f"lost forwards or messages: {list(reference.events - written)[:3]}"
    rejected = [msgspec.json.decode(each.value, type=Rejected) for each in records_of(world, world.bus.topics.rejected)]
    assert {(each.partition, each.offset) for each in rejected} == reference.rejected, "rejections differ"


async def _check_state(reference, state):
    for name, expected in reference.owners.items():
        stored = await state.owner(name)
        assert stored, f"{name} was not stored"
        expected.as_of = stored.as_of
        assert spelled_out(stored) == spelled_out(expected), f"the state of {name} differs"
