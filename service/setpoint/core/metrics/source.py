"""The latest report of one source, and its counters."""

from math import inf
from operator import attrgetter

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.clock_steps import Backstep, extend_backstep
from setpoint.core.base.dedup import fingerprint
from setpoint_schemas.events import SERVING_COUNTERS, Metric
from setpoint_schemas.values import COUNTER_RESET_BELOW

_MIN_SPAN_S = 0.5  # Over a shorter time, one request would read as a flood.
_REMEMBERED_REPORTS = 16
_CLOCK_JITTER_S = 5.0

_serving_counts = attrgetter(*SERVING_COUNTERS)
_NO_SERVING_COUNTS = (None,) * len(SERVING_COUNTERS)


class CounterRate(Struct, gc=False, array_like=True, rename=stored_names.COUNTER_RATE):
    """A counter that may reset, and the rate at which it last rose.

    `base` is the counter's value when the rate was last updated, shifted so that a fall counts for nothing.
    """

    value: float
    ts: float
    received_at: float
    base: float
    base_ts: float
    rate: float | None = None

    @property
    def rise(self) -> float:
        return self.value - self.base

    def update_rate(self) -> float | None:
        """Sets the rate to the mean since the last update, and returns it. With no new report the rate stands."""
        if (span_s := self.ts - self.base_ts) >= _MIN_SPAN_S:
            self.rate = (self.value - self.base) / span_s
            self.base, self.base_ts = self.value, self.ts
        elif self.rate == 0:  # A request, however soon it came, ends the proof of idleness.
            self.rate = self.rise / _MIN_SPAN_S
        return self.rate


def advance_counter(counter: CounterRate | None, value: float, ts: float, now: float) -> CounterRate:
    """Moves a counter to its reported value, or starts one there."""
    if counter is None:
        return CounterRate(value, ts, now, value, ts)
    if value < counter.value:
        if value < counter.value * COUNTER_RESET_BELOW:
            counter.base = -counter.rise
        else:  # The counter was corrected, so its whole value is no measure of recent traffic.
            counter.base, counter.base_ts = value - counter.rise, counter.base_ts + (ts - counter.ts)
    counter.value, counter.ts, counter.received_at = value, ts, now
    return counter


class Source(Struct, gc=False, array_like=True, rename=stored_names.SOURCE):
    """A gateway or a replica that reports one deployment's traffic.

    `ts` is by the source's own clock, and only orders its reports. `received_at` is by the log's.
    """

    is_replica: bool = False
    ts: float = -inf
    received_at: float = -inf
    ongoing: float | None = None
    queued: float | None = None
    gauges: dict[str, float] | None = None
    requests: CounterRate | None = None
    late: CounterRate | None = None
    fingerprints: tuple[int, ...] = ()
    counters: dict[str, CounterRate] | None = None  # All but `requests` and `late`, by name.
    added_at: float = -inf
    lead_s: float = -inf  # The most by which a `ts` was ahead of the log: the clock's offset, less the least delay.
    backstep: Backstep | None = None
    overdue_at: float = inf  # By then it has missed a report, going by the time between its last two.

    def record(self, metric: Metric, now: float, stale_after: float) -> bool:
        """Takes a report, unless it is repeated or outdated. Returns whether it was taken."""
        ts = metric.ts
        if (ts <= self.ts or metric.id is not None) and not self._admit(metric, now):
            return False
        stepped = (ts - now > self.lead_s or self.backstep) and self._follow_clock(ts, now, stale_after)
        # A source that ends in good order says last that it has no load, so such a source gets less patience.
        self.overdue_at = now + 1.5 * (now - self.received_at) + (_CLOCK_JITTER_S if metric.ongoing else 0.0)
        self.ts, self.received_at, self.backstep = ts, now, None
        self.ongoing, self.queued, self.gauges = metric.ongoing, metric.queued, metric.gauges
        if metric.requests is not None:
            self.requests = advance_counter(self.requests, metric.requests, ts, now)
        if metric.late is not None:
            self.late = advance_counter(self.late, metric.late, ts, now)
        elif metric.requests is not None:  # The two belong together, so the source has stopped counting late requests.
            self.late = None
        if (counts := _serving_counts(metric)) != _NO_SERVING_COUNTS:
            counters = self.counters = self.counters or {}
            for name, value in zip(SERVING_COUNTERS, counts, strict=True):
                if value is not None:
                    counters[name] = advance_counter(counters.get(name), value, ts, now)
        if stepped:
            self._restart_counters()
        return True

    def stay_fresh_through_backstep(self, stale_after: float) -> None:
        """Lets the last figures stand while a source that was fresh keeps reporting, with a clock that is in doubt."""
        if (run := self.backstep) and run.began_at - stale_after < self.received_at < run.received_at:
            for counter in self.all_counters().values():
                if counter.received_at == self.received_at:
                    counter.received_at = run.received_at
            self.received_at = run.received_at

    def all_counters(self) -> dict[str, CounterRate]:
        named = {"requests": self.requests, "late": self.late, **(self.counters or {})}
        return {name: counter for name, counter in named.items() if counter is not None}

    @property
    def shows_work(self) -> bool:
        if self.ongoing is None and self.queued is None and self.requests is None:
            return any((self.gauges or {}).values())
        return bool(self.ongoing or self.queued) or (self.requests is not None and self.requests.rise > 0)

    def _follow_clock(self, ts: float, now: float, stale_after: float) -> bool:
        """Updates `lead_s`, and returns whether the source's clock has been stepped."""
        lead_s, usual_s = ts - now, max(self.lead_s, self.ts - self.received_at) if self.ts > -inf else ts - now
        if ts < self.ts or lead_s < usual_s - _CLOCK_JITTER_S:
            self.lead_s = lead_s
            return True
        self.lead_s = max(lead_s, usual_s)
        # A backlog that is catching up raises the lead too, but in small steps from the past.
        return lead_s > usual_s + _CLOCK_JITTER_S and (lead_s > _CLOCK_JITTER_S or ts - self.ts > stale_after)

    def _restart_counters(self) -> None:
        """No span of time across a step of the clock can be trusted, so each rate stands until the next report."""
        for counter in self.all_counters().values():
            counter.base, counter.base_ts, counter.ts = counter.value, self.ts, self.ts

    def _admit(self, metric: Metric, now: float) -> bool:
        """Remembers a report that has an id, or whose `ts` has not risen. Returns whether it is new."""
        if metric.ts < self.ts:
            self.backstep = extend_backstep(self.backstep, metric.ts, now)
            return self.backstep.confirmed
        known = self.fingerprints
        if metric.id is not None:
            digest = fingerprint(metric.id)
        else:
            counts = {name: getattr(metric, name) for name in ("requests", "late", *SERVING_COUNTERS)}
            digest = _fingerprint_of(metric, counts)
            last_counts = {name: each.value for name, each in self.all_counters().items() if each.ts == self.ts}
            known = (*known, _fingerprint_of(self, last_counts))
        if digest in known:
            return False
        self.fingerprints = (*known[1 - _REMEMBERED_REPORTS :], digest)
        return True


def _fingerprint_of(report: Metric | Source, counts: dict[str, float]) -> int:
    serving = [(name, counts[name]) for name in SERVING_COUNTERS if counts.get(name) is not None]
    requests, late = counts.get("requests"), counts.get("late")
    return fingerprint((report.ts, report.ongoing, report.queued, requests, late, report.gauges, *serving))
