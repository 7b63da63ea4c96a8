"""One installation's topics on a log: where each event goes, and how it is signed."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import suppress
from math import inf

import msgspec
import structlog

from setpoint_adapters.telemetry.tracing import current_headers
from setpoint_schemas import Refused, encode
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Event, Metric
from setpoint_schemas.ports import Clock, Headers, Log, OffsetLost, Outgoing, Record, Unreachable
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import DEFAULT_PARTITIONS, Topics, partition_of
from setpoint_schemas.values import MAX_EVENT_BYTES

PARTITIONS_KEY = b"partitions"
FOLLOW_POLL_S = 5.0
FOLLOW_RETRY_S = 1.0

logger = structlog.get_logger()


class Bus(msgspec.Struct, frozen=True):
    """The topics of one installation, with the key that signs its events.

    `partitions` is the count that owners are spread over, whatever has been added to the topic since.
    """

    log: Log
    topics: Topics
    partitions: int
    keyring: Keyring
    clock: Clock

    @classmethod
    async def open(
        cls, log: Log, topics: Topics, keyring: Keyring, clock: Clock, partitions: int = DEFAULT_PARTITIONS
    ) -> "Bus":
        """Creates the topics that are missing, with `partitions`, and pins the count if nobody has."""
        await log.create(topics.wanted(partitions))
        found = await log.partitions(topics.events)  # 0 from a broker that has not heard of a new topic yet.
        while (pinned := await pinned_partitions(log, topics)) is None:
            await log.send([Outgoing(topics.meta, PARTITIONS_KEY, b"%d" % (found or partitions), partition=0)])
        if 0 < found < pinned:  # Some owners would never be served.
            raise Refused(
                f"owners are spread over {pinned} partitions, and {topics.events} has only {found};"
                f" run kafka-topics.sh --bootstrap-server BROKER --alter --topic {topics.events} --partitions {pinned}"
            )
        return cls(log, topics, pinned, keyring, clock)

    async def publish(self, events: Iterable[Event], headers: Headers | None = None) -> None:
        """Returns when all are acknowledged. Without `headers`, they carry the current span's `traceparent`."""
        headers, now = current_headers() if headers is None else headers, self.clock.now()
        records = []
        for event in events:
            record = self.address(event, headers)
            records.append(record if type(event) is Metric else self.keyring.sign(record, now))
        await self.log.send(records)

    async def send(self, records: Sequence[Outgoing]) -> None:
        """Write to any of the topics. What goes to the events topic is signed."""
        events, now = self.topics.events, self.clock.now()
        await self.log.send([self.keyring.sign(each, now) if each.topic == events else each for each in records])

    def address(self, event: Event, headers: Headers = ()) -> Outgoing:
        """The unsigned record for an event, on its owner's partition."""
        if (owner := event.owner) is None:
            raise Refused(f"only workers write a {event.type}")
        if len(value := encode(event)) > MAX_EVENT_BYTES:
            raise Refused(f"the event is {len(value) // 1024} KB, and the limit is {MAX_EVENT_BYTES // 1024} KB")
        return Outgoing(self.topics.events, owner.encode(), value, headers, partition_of(owner, self.partitions))

    async def specs(self) -> dict[str, AcceptedSpec]:
        """The newest record of each owner, those that are gone included."""
        newest: dict[str, AcceptedSpec] = {}
        async for record in read_to_end(self.log, self.topics.specs):
            keep_newest(newest, record)
        return newest

    async def repair_specs(self) -> dict[str, AcceptedSpec]:
        """Like `specs`, after rewriting each spec that an outdated record follows.

        Compaction keeps only the last record of a key, so it would otherwise keep the outdated one.
        """
        while True:
            newest: dict[str, AcceptedSpec] = {}
            last_ts: dict[bytes | None, float] = {}
            async for record in read_to_end(self.log, self.topics.specs):
                keep_newest(newest, record)
                last_ts[record.key] = _accepted_at(record)
            superseded = [each for owner, each in newest.items() if last_ts.get(owner.encode(), inf) < each.ts]
            if not superseded:
                return newest
            await self.log.send([self.spec_record(accepted) for accepted in superseded])

    async def follow_specs(self) -> AsyncGenerator[AcceptedSpec, None]:
        """Yields the newest record of each owner, then each change, for ever. After an outage it starts over."""
        last_error = None
        while True:
            try:
                ends = await end_offsets(self.log, self.topics.specs)
                newest, last_error = await self.specs(), None
                for accepted in newest.values():
                    yield accepted
                async with self.log.read(self.topics.specs, ends) as reader:
                    while True:
                        for records in (await reader.poll(FOLLOW_POLL_S)).values():
                            for changed in filter(None, (keep_newest(newest, record) for record in records)):
                                yield changed
            except (Unreachable, OffsetLost) as error:
                if str(error) != last_error:
                    logger.warning("cannot read the specs; trying again", cause=str(error))
                last_error = str(error)
                await self.clock.sleep(FOLLOW_RETRY_S)

    def spec_record(self, accepted: AcceptedSpec) -> Outgoing:
        """The record that puts an accepted spec on the specs topic."""
        return Outgoing(self.topics.specs, accepted.owner.encode(), encode(accepted))


def keep_newest(specs: dict[str, AcceptedSpec], record: Record) -> AcceptedSpec | None:
    """Add a record of the specs topic to `specs`, and return its spec.

    Returns None for an outdated record, which a worker that has lost its partition may write late.
    """
    try:
        accepted = msgspec.json.decode(record.value or b"", type=AcceptedSpec)
    except (ValueError, RecursionError) as error:
        logger.warning("skipped an unreadable record of the specs topic", offset=record.offset, error=str(error))
        return None
    if accepted.owner in specs and accepted.ts < specs[accepted.owner].ts:
        return None
    specs[accepted.owner] = accepted
    return accepted


class _Dated(msgspec.Struct):
    ts: float


def _accepted_at(record: Record) -> float:
    """When a record's spec was accepted. This also reads a later release's spec, which must not be overwritten."""
    try:
        return msgspec.json.decode(record.value or b"", type=_Dated).ts
    except (ValueError, RecursionError):
        return -inf


async def end_offsets(log: Log, topic: str) -> dict[int, int]:
    """The offset of each partition's next record, from which a reader sees only what is new."""
    return {partition: held.stop for partition, held in (await log.offsets(topic)).items()}


async def read_to_end(log: Log, topic: str) -> AsyncGenerator[Record]:
    """All that the topic holds now, and perhaps a little that came since."""
    unread = {partition: held for partition, held in (await log.offsets(topic)).items() if held}
    if not unread:
        return
    async with log.read(topic, {partition: held.start for partition, held in unread.items()}) as reader:
        while unread:
            for records in (await reader.poll(0.5)).values():
                for record in records:
                    yield record
            unread = {each: held for each, held in unread.items() if await reader.position(each) < held.stop}


async def pinned_partitions(log: Log, topics: Topics) -> int | None:
    """The partition count that the installation recorded at its first start, if any."""
    values = [record.value async for record in read_to_end(log, topics.meta) if record.key == PARTITIONS_KEY]
    if not values:
        return None
    with suppress(ValueError):
        if (count := int(values[0] or b"")) > 0:
            return count
    raise Refused(f"{topics.meta} holds a partition count that Setpoint did not write")
