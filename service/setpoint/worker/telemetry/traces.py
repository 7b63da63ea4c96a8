"""Carries a trace from the events that an owner folded to what its next decision sent."""

from opentelemetry import trace
from opentelemetry.trace import Link, SpanKind

from setpoint_adapters.telemetry.tracing import headers_of, messaging, start_processing, trace_headers, tracer
from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event, Metric
from setpoint_schemas.ports import Headers, Record
from setpoint_schemas.topics import Topics

MAX_CAUSES = 8


class Traces:
    """Remembers the traced records that each owner has folded since its last decision.

    Spans are made only once something is sent, so an event that leads to nothing costs none.
    """

    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self._events: dict[str, list[Record]] = {}
        self._metrics: dict[str, Record] = {}
        self._spans: dict[str, list[trace.Span]] = {}

    def folded(self, owner: str, event: Event, record: Record) -> None:
        if type(event) is Metric:
            self._metrics[owner] = record
        elif trace_headers(record.headers) and len(causes := self._events.setdefault(owner, [])) < MAX_CAUSES:
            causes.append(record)

    def send(self, owner: str, topic: str, sent: Command | Event) -> Headers:
        """Records a span for a send, and returns its headers. The first cause is the parent; the others are links."""
        causes = self._causes(owner)
        if not causes and isinstance(sent, Event):
            return ()
        attributes = messaging("send", topic) | {"messaging.kafka.message.key": sent.owner or ""}
        attributes["setpoint.type"] = sent.type
        if isinstance(sent, Command):
            attributes |= {"messaging.message.id": sent.id, "setpoint.reason": sent.reason}
        parent = trace.set_span_in_context(causes[0] if causes else trace.INVALID_SPAN)
        links = [Link(cause.get_span_context()) for cause in causes[1:]]
        span = tracer.start_span(f"send {topic}", parent, SpanKind.PRODUCER, attributes, links)
        span.end()
        return headers_of(span)

    def decided(self, owners: list[str]) -> None:
        self._spans.clear()
        if self._events or self._metrics:
            for owner in owners:
                self._events.pop(owner, None)
                self._metrics.pop(owner, None)

    def _causes(self, owner: str) -> list[trace.Span]:
        if owner not in self._spans:
            records = self._events.get(owner, [])
            if (metric := self._metrics.get(owner)) and trace_headers(metric.headers):
                records = [*records, metric]
            self._spans[owner] = [start_processing(self._topics.events, each, self._topics.workers) for each in records]
            for span in self._spans[owner]:
                span.end()
        return self._spans[owner]
