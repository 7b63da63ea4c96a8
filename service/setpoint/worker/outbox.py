"""The records that wait for the next commit."""

from collections.abc import Iterator

import structlog

from setpoint.core.base.effects import Effects
from setpoint.worker.incidents import IncidentCounter
from setpoint.worker.rejections import RejectionLimiter
from setpoint.worker.routing import Forward
from setpoint.worker.telemetry import instruments
from setpoint.worker.telemetry.traces import Traces
from setpoint_adapters.bus import Bus
from setpoint_schemas import encode
from setpoint_schemas.ports import Outgoing
from setpoint_schemas.rejected import Rejected
from setpoint_schemas.topics import partition_of
from setpoint_schemas.values import MAX_EVENT_BYTES

SLICE_BYTES = 1024 * 1024

logger = structlog.get_logger()


class Outbox:
    """Commands, specs, messages, forwards and rejections, in the order in which they are to be published."""

    def __init__(self, bus: Bus, traces: Traces, incidents: IncidentCounter) -> None:
        self.size = 0
        self.has_messages = False
        self._records: list[Outgoing] = []
        self._bus = bus
        self._traces = traces
        self._incidents = incidents
        self._forwards = 0
        self._limiter = RejectionLimiter()

    def __bool__(self) -> bool:
        return bool(self._records)

    def drain(self) -> list[Outgoing]:
        if summary := self._limiter.summarize():
            self._add_rejection(summary)
        if self._forwards:
            instruments.forwarded.add(self._forwards)
        records, self._records, self.size, self._forwards = self._records, [], 0, 0
        self.has_messages = False
        return records

    def forward(self, forward: Forward) -> None:
        self._forwards += 1
        self._add(forward.copy)

    def reject(self, rejected: Rejected, *, is_request: bool = False) -> None:
        self._incidents.count_rejection(rejected.cause)
        if self._limiter.admit(rejected, is_request=is_request):
            self._add_rejection(rejected)

    def send(self, effects: Effects) -> None:
        topics = self._bus.topics
        for accepted in effects.specs:
            self._add(self._bus.spec_record(accepted))
        for command in effects.commands:
            headers = self._traces.send(command.owner, topics.commands, command)
            self._add(Outgoing(topics.commands, command.owner.encode(), encode(command), headers))
            instruments.commands.add(1, {"type": command.type, "reason": command.reason})
            logger.info("decided", owner=command.owner, command=command.type, id=command.id, reason=command.reason)
        # A message does not name its sender, so it joins a trace only when the tick leaves no doubt.
        sender = next(iter(effects.sent)) if len(effects.sent) == 1 else ""
        for message in effects.messages:
            owner, headers = message.owner or "", self._traces.send(sender, topics.events, message)
            home = partition_of(owner, self._bus.partitions)
            self._add(Outgoing(topics.events, owner.encode(), encode(message), headers, home))
            self.has_messages = True

    def _add_rejection(self, rejected: Rejected) -> None:
        self._add(Outgoing(self._bus.topics.rejected, (rejected.owner or "").encode() or None, encode(rejected)))

    def _add(self, record: Outgoing) -> None:
        if len(record.value) > MAX_EVENT_BYTES:  # The broker would refuse it for ever, and all that waits behind it.
            self._incidents.count_fault()
            owner = (record.key or b"").decode()
            logger.error("dropped a record that is too large", owner=owner, topic=record.topic, size=len(record.value))
            return
        self._records.append(record)
        self.size += len(record.value)


def slices(records: list[Outgoing]) -> Iterator[list[Outgoing]]:
    """Splits an outbox for sending. A call to the broker has a deadline, which a large outbox might always miss."""
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(record.value)
        if size >= SLICE_BYTES or end == len(records):
            yield records[start:end]
            start, size = end, 0
