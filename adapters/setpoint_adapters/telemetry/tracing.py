"""Trace context in record headers, and spans by OpenTelemetry's messaging conventions."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from setpoint_schemas.ports import Headers, Record

_PROPAGATOR = TraceContextTextMapPropagator()
_FIELDS = _PROPAGATOR.fields

tracer = trace.get_tracer("setpoint")


def current_headers() -> Headers:
    return headers_of(trace.get_current_span())


def headers_of(span: Span) -> Headers:
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier, trace.set_span_in_context(span))
    return [(name, text.encode()) for name, text in carrier.items()]


def trace_headers(headers: Headers) -> Headers:
    """The headers that carry a trace, each once."""
    return [(name, text) for name, text in dict(headers).items() if name in _FIELDS and 0 < len(text or b"") <= 512]


def context_of(headers: Headers) -> Context:
    """The trace context in a record's headers. A header that is missing or malformed starts a new trace."""
    return _PROPAGATOR.extract({name: text.decode("latin-1") for name, text in trace_headers(headers)})


def messaging(operation: str, topic: str) -> dict[str, str | int]:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
    }


def start_processing(topic: str, record: Record, group: str) -> Span:
    """A consumer span that continues the record's trace."""
    attributes = messaging("process", topic)
    attributes["messaging.consumer.group.name"] = group
    attributes["messaging.destination.partition.id"] = str(record.partition)
    attributes["messaging.kafka.offset"] = record.offset
    return tracer.start_span(f"process {topic}", context_of(record.headers), SpanKind.CONSUMER, attributes)


@contextmanager
def processing(topic: str, record: Record, group: str) -> Iterator[Span]:
    """A span for handling one record. Events that are published inside the span continue the record's trace."""
    with trace.use_span(start_processing(topic, record, group), end_on_exit=True) as span:
        yield span
