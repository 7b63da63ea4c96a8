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


def context_of(headers: Headers) -> Context:
    """A header that is missing or malformed starts a new trace."""
    return _PROPAGATOR.extract({name: text.decode("latin-1") for name, text in headers if name in _FIELDS and text})


def messaging(operation: str, topic: str) -> dict[str, str | int]:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
    }


@contextmanager
def processing(topic: str, record: Record, group: str) -> Iterator[Span]:
    """A consumer span that continues the record's trace. What is published inside it carries the trace on."""
    attributes = messaging("process", topic) | {
        "messaging.consumer.group.name": group,
        "messaging.destination.partition.id": str(record.partition),
        "messaging.kafka.offset": record.offset,
    }
    parent = context_of(record.headers)
    with tracer.start_as_current_span(f"process {topic}", parent, SpanKind.CONSUMER, attributes) as span:
        yield span
