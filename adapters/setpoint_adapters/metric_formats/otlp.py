"""OTLP metrics, in protobuf or JSON, as the OpenTelemetry Collector's Kafka exporter writes them."""

import codecs
import math
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from setpoint_adapters.metric_formats.samples import MAX_LABELS, Sample
from setpoint_schemas import Refused
from setpoint_schemas.codec import decode_json, encode
from setpoint_schemas.errors import shown

MAX_PARTS = 100_000

_TOO_MANY_PARTS = f"the record is over the limit of {MAX_PARTS} parts; lower the collector's send_batch_max_size"
_KINDS = "gauge", "sum", "histogram", "exponential_histogram"

T = TypeVar("T")
_Point = otlp.NumberDataPoint | otlp.HistogramDataPoint | otlp.ExponentialHistogramDataPoint


def read_record(data: bytes, names: Collection[str]) -> Iterator[Sample]:
    remaining = MAX_PARTS

    def within_limit(parts: Sequence[T]) -> Sequence[T]:
        nonlocal remaining
        if (remaining := remaining - len(parts)) < 0:
            raise Refused(_TOO_MANY_PARTS)
        return parts

    for resource in within_limit(_decode(data, names).resource_metrics):
        labels = _labels(within_limit(resource.resource.attributes))
        for scope in within_limit(resource.scope_metrics):
            for metric in within_limit(scope.metrics):
                if _is_wanted(metric.name, names) and (kind := metric.WhichOneof("data")) in _KINDS:
                    within_limit(getattr(metric, kind).data_points)
                    yield from (sample for sample in _samples(metric, kind, labels) if sample.name in names)


def _is_wanted(name: object, names: Collection[str]) -> bool:
    return any(f"{name}{suffix}" in names for suffix in ("", "_bucket", "_count", "_sum"))


def _decode(data: bytes, names: Collection[str]) -> otlp.MetricsData:
    may_be_json = data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    try:
        # Protobuf is tried first, because a message whose first part has 123 bytes also starts with "\n{".
        message = otlp.MetricsData.FromString(data)
    except DecodeError:
        message = otlp.MetricsData()
    if message.resource_metrics:
        return message
    if not may_be_json:
        raise Refused("not OTLP metrics, in protobuf or JSON")
    if data.count(b"{") > 2 * MAX_PARTS:
        raise Refused(_TOO_MANY_PARTS)
    written = decode_json(data)
    if not {"resourceMetrics", "resource_metrics"} & written.keys():
        raise Refused("not OTLP metrics: it has no resourceMetrics")
    _drop_unwanted(written, names)
    if encode(written).count(b",") > MAX_PARTS:
        raise Refused(_TOO_MANY_PARTS)
    try:
        return json_format.ParseDict(written, otlp.MetricsData(), ignore_unknown_fields=True)
    except (json_format.Error, TypeError, ValueError, OverflowError) as error:
        raise Refused(f"not OTLP metrics: {str(error)[:300]}") from None


def _drop_unwanted(written: Any, names: Collection[str]) -> None:
    """Remove the metrics that no mapping names. They are most of a batch, and protobuf reads JSON slowly."""
    resources = _parts(written, "resourceMetrics", "resource_metrics")
    for resource in resources:
        scopes = _parts(resource, "scopeMetrics", "scope_metrics")
        for scope in scopes:
            metrics = _parts(scope, "metrics")
            metrics[:] = [each for each in metrics if isinstance(each, dict) and _is_wanted(each.get("name"), names)]
        scopes[:] = [scope for scope in scopes if _parts(scope, "metrics")]
    resources[:] = [resource for resource in resources if _parts(resource, "scopeMetrics", "scope_metrics")]


def _parts(whole: Any, *spellings: str) -> list[Any]:
    if not isinstance(whole, dict):
        raise Refused(f"not OTLP metrics: expected an object with {spellings[0]}, got {shown(whole)}")
    parts: object = next(filter(None, map(whole.get, spellings)), [])
    if not isinstance(parts, list):
        raise Refused(f"not OTLP metrics: {spellings[0]}: expected a list, got {shown(parts)}")
    return parts


def _samples(metric: otlp.Metric, kind: str, resource: dict[str, str]) -> Iterator[Sample]:
    data = getattr(metric, kind)
    delta = kind != "gauge" and data.aggregation_temporality == otlp.AGGREGATION_TEMPORALITY_DELTA
    for point in data.data_points:
        labels = resource | _labels(point.attributes)
        ended = point.flags & otlp.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
        for suffix, bound, value in _values(point):
            yield Sample(
                name=metric.name + suffix,
                labels=labels if bound is None else labels | {"le": str(bound)},
                value=math.nan if ended else value,
                ts=point.time_unix_nano / 1e9,
                delta=delta,
                started=point.start_time_unix_nano / 1e9,
            )


def _values(point: _Point) -> Iterator[tuple[str, float | None, float]]:
    if isinstance(point, otlp.NumberDataPoint):
        field = point.WhichOneof("value")
        yield "", None, float(getattr(point, field)) if field else math.nan
        return
    yield "_count", None, float(point.count)
    yield "_sum", None, point.sum
    if isinstance(point, otlp.HistogramDataPoint):
        for bound, count in zip(point.explicit_bounds, accumulate(point.bucket_counts), strict=False):
            yield "_bucket", bound, float(count)


def _labels(attributes: Sequence[KeyValue]) -> dict[str, str]:
    if len(attributes) > MAX_LABELS:
        raise Refused(f"it has {len(attributes)} attributes in one place, and the limit is {MAX_LABELS}")
    labels = {}
    for attribute in attributes:
        kind = attribute.value.WhichOneof("value")
        if kind in ("string_value", "int_value", "double_value"):
            labels[attribute.key] = str(getattr(attribute.value, kind))
        elif kind == "bool_value":
            labels[attribute.key] = str(attribute.value.bool_value).lower()
    return labels
