"""Recovery of a partition that a worker has just been given: from its checkpoint, or else from the specs topic."""

from collections.abc import Mapping, Sequence
from math import inf

import structlog

from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.engine.owner import NewerFormat
from setpoint.storage.formats import CHECKPOINT, SNAPSHOT, Position, Snapshot
from setpoint.worker.dependencies import Dependencies
from setpoint.worker.partition import OPERATOR_REQUESTS, Partition
from setpoint.worker.publisher import Publisher
from setpoint.worker.routing import Forward
from setpoint_schemas import Refused
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Event
from setpoint_schemas.ports import Record, Stored
from setpoint_schemas.topics import partition_of

LOOK_BACK_RECORDS = 100_000  # How far back to search for unanswered operator requests when the group has no offset.

logger = structlog.get_logger()


async def choose_recovery(
    dependencies: Dependencies, number: int, stored: Stored, publisher: Publisher
) -> "FromCheckpoint | FromSpecs":
    """Uses the checkpoint if there is one and the log still holds every record since."""
    bus = dependencies.bus
    if (held := (await bus.log.offsets(bus.topics.events, [number])).get(number)) is None:
        raise Refused(f"{bus.topics.events} has no partition {number}")
    checkpoint = CHECKPOINT.decode_or_none(stored.checkpoint)
    if checkpoint and held.start <= checkpoint.resume.offset and checkpoint.processed <= held.stop:
        return FromCheckpoint(Partition(bus, number, checkpoint.resume, stored), stored.snapshots, checkpoint.processed)
    answered = await dependencies.consumer.committed(number)  # First, so that the specs cover every request before it.
    await publisher.flush_specs()
    all_specs = (await dependencies.specs.read()).values()
    specs = [each for each in all_specs if partition_of(each.owner, bus.partitions) == number]
    if answered is None or answered > held.stop:
        answered = held.stop - LOOK_BACK_RECORDS if specs else held.start
    partition = Partition(bus, number, Position(max(answered, held.start)), stored)
    # The old snapshots are useless now, so the next commit replaces them.
    partition.checkpointer.queue(set(stored.snapshots))
    # An owner that was deleted later than this still has its tombstone, which stops old forwards by itself.
    long_ago = bus.clock.now() - DEDUP_WINDOW_S / 2
    partition.deleted_at = {each.owner: each.ordered_at for each in all_specs if not each.spec and each.ts < long_ago}
    if not specs:
        return FromCheckpoint(partition, {}, partition.router.offset)
    cause = "the log no longer reaches the checkpoint" if checkpoint else "the store has no checkpoint"
    logger.warning("recovering from the specs topic", partition=number, owners=len(specs), cause=cause)
    return FromSpecs(partition, specs, held.stop)


class FromCheckpoint:
    """Reads again what was processed before, sending nothing. Each owner joins at its snapshot's offset."""

    needs_tick = False

    def __init__(self, partition: Partition, snapshots: Mapping[str, bytes], processed: int) -> None:
        self.unreadable: set[str] = set()
        self.partition = partition
        self._processed = processed
        self._waiting: dict[str, Snapshot] = {}
        for owner, data in snapshots.items():
            if snapshot := SNAPSHOT.decode_or_none(data):
                self._waiting[owner] = snapshot
            else:
                self._mark_unreadable(owner)
        self._queue = sorted(((each.offset, owner) for owner, each in self._waiting.items()), reverse=True)
        self.read([])

    @property
    def done(self) -> bool:
        return self.partition.router.offset >= self._processed

    def read(self, records: Sequence[Record]) -> Sequence[Record]:
        """Consumes the records that recovery needs, and returns the rest."""
        partition, router = self.partition, self.partition.router
        start = router.position()
        for index, record in enumerate(records):
            if record.offset >= self._processed:
                router.offset = max(router.offset, self._processed)
                self._restore(inf)
                return records[index:]
            self._restore(record.offset)
            event = router.route(record)
            if isinstance(event, Event) and event.owner not in self._waiting and event.owner not in self.unreadable:
                partition.fold(event, record, start, replaying=True)
        self._restore(router.offset)
        return []

    def _restore(self, offset: float) -> None:
        while self._queue and self._queue[-1][0] <= offset:
            _, owner = self._queue.pop()
            if (state := self._waiting.pop(owner).state) is None:
                self.partition.checkpointer.queue({owner})  # So that its tombstone is removed in time.
                continue
            try:
                self.partition.engine.restore(owner, state)
            except NewerFormat:
                raise
            except Exception:
                self._mark_unreadable(owner)

    def _mark_unreadable(self, owner: str) -> None:
        self.partition.incidents.count_fault()
        logger.error("could not read an owner's state, so it starts again from its spec", owner=owner)
        self.unreadable.add(owner)


class FromSpecs:
    """Starts from the specs topic at the log's end, when the state or the records to rebuild it are lost.

    Of the records before the end, only unanswered operator requests are folded, because nobody would send them again.
    """

    needs_tick = True  # The first record past the end tells the time.

    def __init__(self, partition: Partition, specs: Sequence[AcceptedSpec], end: int) -> None:
        self.done = False
        self.unreadable: set[str] = set()
        self.partition = partition
        self._specs = specs
        self._end = end
        self._answered_until = {accepted.owner: accepted.ts for accepted in specs}
        self._requests: list[tuple[Event, Record, float]] = []

    def read(self, records: Sequence[Record]) -> Sequence[Record]:
        """Consumes the records that recovery needs, and returns the rest."""
        router = self.partition.router
        for index, record in enumerate(records):
            if record.offset >= self._end:
                router.clock = max(router.clock, record.timestamp / 1000)
                self._finish()
                return records[index:]
            match router.route(record):
                case Event() as event if isinstance(event, OPERATOR_REQUESTS):
                    if router.clock >= self._answered_until.get(event.owner, 0):
                        self._requests.append((event, record, router.first_at or router.clock))
                case Forward(event) as forward if isinstance(event, OPERATOR_REQUESTS):
                    self.partition.forward(forward)
        return []

    def _finish(self) -> None:
        partition, router = self.partition, self.partition.router
        partition.recover(self._specs)
        for event, record, first_at in self._requests:
            router.first_at = first_at
            if rejected := partition.fold(event, record, router.position()):
                partition.outbox.reject(rejected, is_request=True)
        partition.checkpointer.queue(set(partition.checkpointer.unsaved))
        self.done = True
