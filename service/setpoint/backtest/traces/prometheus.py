"""The reply to a Prometheus range query."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from setpoint.backtest.traces import series
from setpoint.backtest.traces.trace import MAX_REQUESTS, Floats, Kind, ReadOptions, Traffic
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown
from setpoint_schemas.values import Timestamp


class _Series(Struct):
    values: list[tuple[Timestamp, float]]
    metric: dict[str, str] = {}


def is_reply(document: object) -> bool:
    return isinstance(document, dict) and (
        "resultType" in document or "errorType" in document or is_reply(document.get("data"))
    )


def read_reply(reply: dict[str, Any], options: ReadOptions) -> Traffic:
    found = _series(reply)
    names = sorted({each.metric.get("__name__", "") for each in found})
    if len(names) > 1 or len({each.metric.get("le") for each in found}) > 1:
        what = f"several metrics, {shown(names)}" if len(names) > 1 else "the buckets of a histogram"
        raise Refused(f"it holds {what}, which would count a request twice; query one count of requests")
    samples = [_samples(each) for each in found]
    kind = options.kind or _infer_kind(names[0], samples)
    if kind == "requests":
        raise Refused("--kind: a Prometheus reply holds a count, a rate or a counter")
    if kind == "counter":
        parts = [series.from_counter(*each) for each in samples]
        return Traffic.total(parts, parts[0].notes)
    times, values = (np.concatenate(columns) for columns in zip(*samples, strict=True))
    return series.from_bins(times, values, kind)


def _series(reply: dict[str, Any]) -> list[_Series]:
    if "errorType" in reply:
        raise Refused(f"it is an error from Prometheus: {str(reply.get('error'))[:200]}")
    data = reply if "resultType" in reply else reply["data"]
    if (form := data.get("resultType")) != "matrix":
        raise Refused(f"it holds a {shown(form)}, not a range; ask /api/v1/query_range, with start, end and step")
    try:
        found = [each for each in msgspec.convert(data.get("result"), list[_Series], strict=False) if each.values]
    except msgspec.ValidationError as error:
        raise Refused(f"data.result: {error}") from None
    if not found:
        raise Refused("the query matched no series")
    return found


def _samples(found: _Series) -> tuple[Floats, Floats]:
    times, values = np.array(found.values).T
    if (wrong := (values < 0) | (values > MAX_REQUESTS)).any():
        raise Refused(f"the value at {times[wrong][0]:.0f} is {values[wrong][0]:g}, which is no count of requests")
    return times, values


def _infer_kind(name: str, samples: list[tuple[Floats, Floats]]) -> Kind:
    """What the values are. A reply does not repeat its query, and `sum` drops the name that would mark a counter."""
    if name.endswith(("_total", "_count")):
        return "counter"
    if any(series.looks_like_counter(*each) for each in samples):
        raise Refused("its values keep rising, like a counter; give --kind counter, or --kind rate")
    return "rate"
