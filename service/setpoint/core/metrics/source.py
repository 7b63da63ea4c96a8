"""The latest that one producer has said about one deployment."""

from math import inf
from typing import Self

from msgspec import Struct

from setpoint.core.base.dedup import fingerprint
from setpoint_schemas.events import Metric

_MIN_SPAN_S = 0.5  # Over a shorter time, one request would read as a flood.
_SLIP = 0.9  # A counter that falls less was corrected, not reset: its whole value is no measure of recent traffic.
_REMEMBERED_REPORTS = 16


class CounterRate(Struct, gc=False, array_like=True):
    """The `base` is where it stood when its rate was last taken, moved so that a fall counts for nothing."""

    value: float
    ts: float
    heard_at: float
    base: float
    base_ts: float
    rate: float | None = None

    @classmethod
    def first(cls, value: float, ts: float, now: float) -> Self:
        return cls(value, ts, now, value, ts)

    @property
    def rise(self) -> float:
        return self.value - self.base

    def add(self, value: float, ts: float, now: float) -> None:
        if value < self.value:
            if value < self.value * _SLIP:  # It was reset to zero.
                self.base = -self.rise
            else:
                self.base, self.base_ts = value - self.rise, self.base_ts + (ts - self.ts)
        self.value, self.ts, self.heard_at = value, ts, now

    def take_rate(self) -> float | None:
        """The mean since it was last taken. With no news it stands."""
        if (span_s := self.ts - self.base_ts) >= _MIN_SPAN_S:
            self.rate = (self.value - self.base) / span_s
            self.base, self.base_ts = self.value, self.ts
        elif self.rate == 0:  # A request, however soon it came, ends the proof of idleness.
            self.rate = self.rise / _MIN_SPAN_S
        return self.rate


class Source(Struct, gc=False, array_like=True):
    is_replica: bool = False
    ts: float = -inf
    heard_at: float = -inf
    ongoing: float | None = None
    queued: float | None = None
    gauges: dict[str, float] | None = None
    requests: CounterRate | None = None
    late: CounterRate | None = None
    fingerprints: tuple[int, ...] = ()

    def take(self, metric: Metric, now: float) -> bool:
        """Whether the report was news."""
        ts = metric.ts
        if (ts <= self.ts or metric.id is not None) and not self._is_news(metric):
            return False
        self.ts, self.heard_at = ts, now
        self.ongoing, self.queued, self.gauges = metric.ongoing, metric.queued, metric.gauges
        if metric.requests is not None:
            if self.requests is None:
                self.requests = CounterRate.first(metric.requests, ts, now)
            else:
                self.requests.add(metric.requests, ts, now)
        if metric.late is not None:
            if self.late is None:
                self.late = CounterRate.first(metric.late, ts, now)
            else:
                self.late.add(metric.late, ts, now)
        elif metric.requests is not None:  # The two belong together, so it has stopped counting late ones.
            self.late = None
        return True

    @property
    def load(self) -> float:
        return (self.ongoing or 0.0) + (self.queued or 0.0)

    @property
    def shows_work(self) -> bool:
        if self.ongoing is None and self.queued is None and self.requests is None:
            return any((self.gauges or {}).values())
        return self.load > 0 or (self.requests is not None and self.requests.rise > 0)

    def _is_news(self, metric: Metric) -> bool:
        """Off the common path, where `ts` has risen and there is no id, so it may take its time."""
        if metric.ts < self.ts:
            return False
        known = self.fingerprints
        if metric.id is not None:
            mark = fingerprint(metric.id)
        else:
            mark = fingerprint((metric.ts, metric.ongoing, metric.queued, metric.requests, metric.late, metric.gauges))
            counts = [each.value if each and each.ts == self.ts else None for each in (self.requests, self.late)]
            known = (*known, fingerprint((self.ts, self.ongoing, self.queued, *counts, self.gauges)))
        if mark in known:
            return False
        self.fingerprints = (*known[1 - _REMEMBERED_REPORTS :], mark)
        return True
