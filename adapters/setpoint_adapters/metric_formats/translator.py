"""From all of one source's samples to its `metric` event."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.samples import Sample, selector
from setpoint_schemas import Refused
from setpoint_schemas.events import Metric
from setpoint_schemas.values import COUNTER_RESET_BELOW

# A worker takes a small fall for a correction, and counts on from the new value. Half way to the threshold of a reset
# leaves a margin for a report that is lost.
_CORRECTION_ABOVE = (1 + COUNTER_RESET_BELOW) / 2


class Origin(Struct, frozen=True):
    app: str
    deployment: str
    source: str


class MetricTranslator:
    def __init__(self, origin: Origin, mapping: MetricMapping) -> None:
        self._origin = origin
        self._mapping = mapping
        self._arrivals = _MonotonicCounter()
        self._late = _MonotonicCounter()
        self._max_wait: float | None = None

    def read(self, samples: Sequence[Sample], ts: float, max_wait: float | None) -> Metric:
        """Raises `Refused` rather than report part of the load, which would pass for less load."""
        mapping = self._mapping
        ongoing, queued = _required(mapping.ongoing, samples), _required(mapping.queued, samples)
        requests = self._requests(samples, load=(ongoing or 0) + (queued or 0))
        gauges = _gauges(mapping, samples)
        if ongoing is None and queued is None and requests is None and not gauges:
            raise Refused(f"found no value for any of {', '.join(sorted(mapping.names))}")
        return Metric(
            ts=ts,
            app=self._origin.app,
            deployment=self._origin.deployment,
            source=self._origin.source,
            kind=mapping.kind,
            ongoing=ongoing,
            queued=queued,
            requests=requests,
            late=self._late_from_histogram(mapping.wait, samples, max_wait)
            if mapping.wait
            else _optional(mapping.late, samples),
            gauges=gauges or None,
        )

    def _requests(self, samples: Sequence[Sample], load: float) -> float | None:
        """Whatever has arrived has either finished or is still here. Completions alone would hide an overload."""
        completed = _optional(self._mapping.completed, samples)
        if completed is None:
            return _optional(self._mapping.requests, samples)
        return self._arrivals.update(completed + load, basis=completed)

    def _late_from_histogram(self, histogram: str, samples: Sequence[Sample], max_wait: float | None) -> float | None:
        buckets = _buckets(selector(histogram, "_bucket").pick(samples))
        total = buckets.pop(math.inf, None) or selector(histogram, "_count").value(samples) or 0.0
        if max_wait is None or not buckets:
            return None
        late = total - _at_most(max_wait, buckets)
        if self._max_wait not in (None, max_wait):  # The past has been counted anew, and none of it is news.
            self._late.resume_from(late)
        self._max_wait = max_wait
        return self._late.update(late, basis=total)


class _MonotonicCounter:
    """A figure worked out from several series can dip, as when a request is aborted. That must not pass for a reset."""

    def __init__(self) -> None:
        self._last = 0.0
        self._basis = 0.0
        self._offset = 0.0

    def update(self, value: float, basis: float) -> float:
        """`basis` is a true counter, which falls only when the server restarts."""
        if basis < self._basis:
            self._last = self._offset = 0.0
        self._basis = basis
        if (shifted := value + self._offset) >= self._last * _CORRECTION_ABOVE:
            self._last = shifted
        return self._last

    def resume_from(self, value: float) -> None:
        self._offset = self._last - value


def _optional(text: str | None, samples: Sequence[Sample]) -> float | None:
    return selector(text).value(samples) if text else None


def _required(text: str | None, samples: Sequence[Sample]) -> float | None:
    value = _optional(text, samples)
    if text and value is None:
        raise Refused(f"found no {text}")
    return value


def _gauges(mapping: MetricMapping, samples: Sequence[Sample]) -> dict[str, float]:
    gauges = {}
    for name, text in mapping.gauges.items():
        with suppress(Refused):  # A mean over no requests is NaN, and says nothing against the other figures.
            if (value := _optional(text, samples)) is not None:
                gauges[name] = value
    return gauges


def _buckets(samples: Sequence[Sample]) -> dict[float, float]:
    counts: dict[float, float] = defaultdict(float)
    for sample in samples:
        try:
            bound = float(sample.labels["le"])
        except (KeyError, ValueError):
            bound = math.nan
        if math.isnan(bound):
            raise Refused(f"{sample.name}: expected a number in the label `le`")
        counts[max(bound, 0.0)] += sample.checked()
    return counts


def _at_most(limit: float, buckets: dict[float, float]) -> float:
    """Interpolated between two bounds. Not below the first, though: most of that bucket did not wait at all."""
    bounds = sorted(buckets)
    above = bisect_left(bounds, limit)
    if above in (0, len(bounds)):
        return buckets[bounds[min(above, len(bounds) - 1)]]
    low, high = bounds[above - 1], bounds[above]
    return buckets[low] + (buckets[high] - buckets[low]) * (limit - low) / (high - low)
