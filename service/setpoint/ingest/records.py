"""What the readers of foreign topics share."""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from opentelemetry import metrics

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused, encode
from setpoint_schemas.ports import Outgoing, Record, Unreachable
from setpoint_schemas.rejected import Rejected

MAX_COPIES = 20
COPIES_EVERY_S = 60.0

Failure = tuple[Record, Exception]

_records = metrics.get_meter("setpoint").create_counter(
    "setpoint.foreign_records", "{record}", "Records read from foreign topics, by outcome."
)


def group_of(bus: Bus, topic: str) -> str:
    return f"{bus.topics.prefix}.ingest.{topic}"


async def offsets_of(bus: Bus, topic: str) -> Mapping[int, range]:
    """Returns a foreign topic's offsets. Setpoint waits for such a topic, and never creates it."""
    if not (offsets := await bus.log.offsets(topic)):
        raise Unreachable(f"the topic {topic} does not exist")
    return offsets


def process_each(records: Sequence[Record], process: Callable[[bytes], None]) -> list[Failure]:
    failures = []
    for record in records:
        try:
            process(record.value or b"")
        except Exception as error:  # Not even a fault of ours may stop the records behind this one.
            failures.append((record, error))
    return failures


class RecordCounter:
    """Counts all records, but copies only a few of the bad ones: under a wrong route, that is the whole topic."""

    def __init__(self, bus: Bus, topic: str) -> None:
        self._bus = bus
        self._topic = topic
        self._log = ThrottledLog("rejected a record of a foreign topic", topic=topic)
        self._copies_left, self._renewed_at = 0, -inf

    async def add(self, read: int, failures: Sequence[Failure]) -> None:
        _records.add(read - len(failures), {"topic": self._topic, "outcome": "ok"})
        _records.add(len(failures), {"topic": self._topic, "outcome": "rejected"})
        if (now := self._bus.clock.monotonic()) >= self._renewed_at + COPIES_EVERY_S:
            self._copies_left, self._renewed_at = MAX_COPIES, now
        if copies := [self._rejection(*failure) for failure in failures[: self._copies_left]]:
            self._copies_left -= len(copies)
            self._log.report(copies[0].error, now)
            await self._bus.send([Outgoing(self._bus.topics.rejected, None, encode(each)) for each in copies])

    def _rejection(self, record: Record, error: Exception) -> Rejected:
        at = max(record.timestamp, 0) / 1000
        if isinstance(error, Refused):
            return Rejected.of(self._topic, record, at, "malformed", str(error))
        return Rejected.of(self._topic, record, at, "fault", repr(error))
