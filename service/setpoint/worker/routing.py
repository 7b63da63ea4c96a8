"""What becomes of each record of the events topic: it is folded, forwarded, rejected or skipped."""

from collections.abc import Callable, Container

import msgspec
from msgspec import Struct

from setpoint.storage.formats import Position
from setpoint_adapters.bus import Bus
from setpoint_adapters.telemetry.tracing import trace_headers
from setpoint_schemas import Refused, decode_event, encode
from setpoint_schemas.events import Event, Metric
from setpoint_schemas.messages import Tick
from setpoint_schemas.ports import Outgoing, Record
from setpoint_schemas.rejected import Rejected, RejectionCause
from setpoint_schemas.topics import partition_of

FORWARDED = "setpoint-forwarded"  # The original's append time, in milliseconds.
TICK_AFTER = "setpoint-tick-after"  # PARTITION:OFFSET, the next record that its writer had to read.
BEGINNING = Position()


class Forward(Struct, frozen=True):
    """An event that came on the wrong partition, and the copy to write to the right one."""

    event: Event
    copy: Outgoing


class MetricHeading(Struct, frozen=True, gc=False, tag_field="type", tag="metric"):
    """Whose report a metric is. Reading only this costs a fraction of decoding the metric."""

    app: str
    deployment: str
    source: str
    gone: bool = False


_decode_heading = msgspec.json.Decoder(MetricHeading).decode


class Router:
    """Reads one partition in order. The outcome depends only on the log and the keys, so every reader agrees."""

    __slots__ = ("_bus", "_local_owners", "_partition", "clock", "first_at", "last_tick", "offset")

    def __init__(
        self, bus: Bus, partition: int, start: Position = BEGINNING, local_owners: Container[str] = ()
    ) -> None:
        """`local_owners` are known to live here, which saves hashing their names."""
        self.offset, self.clock, self.last_tick = start.offset, start.clock, start.last_tick
        self.first_at: float | None = None
        self._bus = bus
        self._partition = partition
        self._local_owners = local_owners

    def position(self) -> Position:
        return Position(self.offset, self.clock, self.last_tick)

    def route(self, record: Record) -> Event | Forward | Rejected | None:
        """Classifies the next record.

        An event is to be folded at `clock`, with `first_at`. None stands for a repeated record or a duplicate tick.
        """
        if record.offset < self.offset:
            return None
        self.offset, self.first_at = record.offset + 1, None
        if (at := record.timestamp / 1000) > self.clock:
            self.clock = at
        try:
            event = decode_event(record.value or b"")
        except Refused as error:
            return self.reject(record, "malformed", str(error))
        if type(event) is Metric and not (record.headers and FORWARDED in dict(record.headers)):
            return event if event.app in self._local_owners else self._keep_or_forward(record, event, event.app)
        return self._route_signed(record, event)

    def pass_over(self, record: Record, is_unwanted: Callable[[str, str, str, float], bool]) -> bool:
        """Moves past a metric without decoding it, if it is unwanted by its app, deployment, source and time."""
        try:
            heading = _decode_heading(record.value or b"")
        except (ValueError, RecursionError):
            return False
        at = max(self.clock, record.timestamp / 1000)
        if record.offset < self.offset or heading.gone:
            return False
        if not is_unwanted(heading.app, heading.deployment, heading.source, at):
            return False
        self.offset, self.clock = record.offset + 1, at
        return True

    def tick(self, *, behind: bool = False) -> Outgoing:
        """Returns a tick record, which counts unless another tick is appended before it."""
        after = (TICK_AFTER, b"%d:%d" % (self._partition, self.offset))
        tick = Tick(ts=self._bus.clock.now(), phased=True, budgets=True, behind=behind)
        return Outgoing(self._bus.topics.events, None, encode(tick), [after], self._partition)

    def reject(self, record: Record, cause: RejectionCause, error: str, event: Event | None = None) -> Rejected:
        return Rejected.of(self._bus.topics.events, record, self.clock, cause, error, event)

    def _route_signed(self, record: Record, event: Event) -> Event | Forward | Rejected | None:
        try:
            self._bus.keyring.verify(self._bus.topics.events, record)
        except Refused as error:
            return self.reject(record, "signature", str(error), event)
        headers = dict(record.headers)
        if (owner := event.owner) is None:
            return self._accept_tick(record, event, headers.get(TICK_AFTER))
        if FORWARDED not in headers:
            return self._keep_or_forward(record, event, owner)
        if (first_ms := _number(headers[FORWARDED])) is None:
            return self.reject(record, "malformed", f"the {FORWARDED} header is not a time in milliseconds", event)
        if partition_of(owner, self._bus.partitions) != self._partition:
            return self.reject(record, "misrouted", "it was forwarded, but not to its owner's partition", event)
        self.first_at = min(first_ms / 1000, self.clock)
        return event

    def _keep_or_forward(self, record: Record, event: Event, owner: str) -> Event | Forward:
        home = partition_of(owner, self._bus.partitions)
        if home == self._partition:
            return event
        headers = [(FORWARDED, b"%d" % round(self.clock * 1000)), *trace_headers(record.headers)]
        return Forward(event, Outgoing(self._bus.topics.events, owner.encode(), record.value or b"", headers, home))

    def _accept_tick(self, record: Record, tick: Event, after: bytes | None) -> Event | None:
        """Drops a tick whose writer had not yet read the last accepted tick: it is a duplicate, or a zombie's."""
        if after is not None:
            partition, _, offset = after.partition(b":")
            if _number(partition) != self._partition or (seen := _number(offset)) is None or seen <= self.last_tick:
                return None
        self.last_tick = record.offset
        return tick


def _number(text: bytes | None) -> int | None:
    return int(text) if text and len(text) < 20 and text.isdigit() else None
