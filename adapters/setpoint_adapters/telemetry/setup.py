"""Telemetry for a whole process, set up by OpenTelemetry's standard variables."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from setpoint_adapters.telemetry.logs import configure_logs
from setpoint_schemas import Refused


@contextmanager
def telemetry(service: str, log_level: str = "info") -> Iterator[None]:
    """Set up logs, traces and metrics, once for a process. Nothing is exported unless a variable asks for it."""
    configure_logs(log_level)
    ours = Resource.create({"service.name": service, "service.version": version("setpoint")})
    resource = ours.merge(OTELResourceDetector().detect())
    with ExitStack() as flush:
        if _exported("TRACES"):
            tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
            tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
            trace.set_tracer_provider(tracers)
            flush.callback(tracers.shutdown)
        readers: list[MetricReader] = [PrometheusMetricReader()]
        if _exported("METRICS"):
            readers.append(PeriodicExportingMetricReader(OTLPMetricExporter()))
        meters = MeterProvider(readers, resource, shutdown_on_exit=False)
        metrics.set_meter_provider(meters)
        flush.callback(meters.shutdown)
        yield


def _exported(signal: str) -> bool:
    exporters = {name.strip() for name in os.environ.get(f"OTEL_{signal}_EXPORTER", "").split(",")} - {""}
    if not ("otlp" in exporters if exporters else _otlp(signal, "ENDPOINT")):
        return False
    if (protocol := _otlp(signal, "PROTOCOL")) not in (None, "http/protobuf"):
        raise Refused(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: use http/protobuf, usually on port 4318")
    return True


def _otlp(signal: str, setting: str) -> str | None:
    names = f"OTEL_EXPORTER_OTLP_{signal}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return next(filter(None, map(os.environ.get, names)), None)
