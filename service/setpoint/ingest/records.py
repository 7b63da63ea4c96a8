"""What the readers of foreign topics share."""

from collections.abc import Mapping

from opentelemetry import metrics

from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused, encode
from setpoint_schemas.ports import Outgoing, Record, Unreachable
from setpoint_schemas.rejected import Rejected

_records = metrics.get_meter("setpoint").create_counter(
    "setpoint.foreign_records", "{record}", "Records read from foreign topics, by outcome."
)


def group_of(bus: Bus, topic: str) -> str:
    return f"{bus.topics.prefix}.ingest.{topic}"


async def offsets_of(bus: Bus, topic: str) -> Mapping[int, range]:
    """A foreign topic is not ours to create."""
    if not (offsets := await bus.log.offsets(topic)):
        raise Unreachable(f"the topic {topic} does not exist")
    return offsets


def rejected(bus: Bus, topic: str, record: Record, error: Exception) -> Outgoing:
    at = max(record.timestamp, 0) / 1000
    if isinstance(error, Refused):
        rejection = Rejected.of(topic, record, at, "malformed", str(error))
    else:
        rejection = Rejected.of(topic, record, at, "fault", repr(error))
    return Outgoing(bus.topics.rejected, None, encode(rejection))


def count_records(topic: str, read: int, rejections: int) -> None:
    _records.add(read - rejections, {"topic": topic, "outcome": "ok"})
    _records.add(rejections, {"topic": topic, "outcome": "rejected"})
