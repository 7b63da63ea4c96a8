"""The latest report of one source, and its counters."""

from itertools import compress
from math import inf
from operator import attrgetter

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.clock_steps import Backstep, extend_backstep
from setpoint.core.base.dedup import fingerprint
from setpoint.core.metrics.counters import CounterGroup, CounterRate, advance_counter, advance_groups
from setpoint_schemas.events import SERVING_COUNTERS, Metric

_REMEMBERED_REPORTS = 16
_CLOCK_JITTER_S = 5.0

_serving_counts = attrgetter(*SERVING_COUNTERS)
_NO_SERVING_COUNTS = (None,) * len(SERVING_COUNTERS)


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
    counters: tuple[CounterGroup, ...] = ()  # All but `requests` and `late`.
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
            names: tuple[str, ...] = SERVING_COUNTERS
            if None in counts:
                reported = [count is not None for count in counts]
                names, counts = tuple(compress(names, reported)), tuple(compress(counts, reported))
            self.counters = advance_groups(self.counters, names, counts, ts, now)
        if stepped:
            self._restart_counters()
        return True

    def stay_fresh_through_backstep(self, stale_after: float) -> None:
        """Lets the last figures stand while a source that was fresh keeps reporting, with a clock that is in doubt."""
        if (run := self.backstep) and run.began_at - stale_after < self.received_at < run.received_at:
            for counter in self._stored_counters():
                if counter.received_at == self.received_at:
                    counter.received_at = run.received_at
            self.received_at = run.received_at

    def rates(self, since: float) -> dict[str, float]:
        """The last rate of each counter that was reported after `since`."""
        rates = {}
        for name, counter in ("requests", self.requests), ("late", self.late):
            if counter and counter.rate is not None and counter.received_at > since:
                rates[name] = counter.rate
        for group in self.counters:
            if group.received_at > since:
                rates |= group.rates()
        return rates

    @property
    def shows_work(self) -> bool:
        if self.ongoing is None and self.queued is None and self.requests is None:
            return any((self.gauges or {}).values())
        return bool(self.ongoing or self.queued) or (self.requests is not None and self.requests.rise > 0)

    def _stored_counters(self) -> list[CounterRate | CounterGroup]:
        return [each for each in (self.requests, self.late, *self.counters) if each is not None]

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
        for counter in self._stored_counters():
            counter.restart(self.ts)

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
            last = [("requests", self.requests), ("late", self.late)]
            last += [member for group in self.counters for member in group.members().items()]
            last_counts = {name: each.value for name, each in last if each and each.ts == self.ts}
            known = (*known, _fingerprint_of(self, last_counts))
        if digest in known:
            return False
        self.fingerprints = (*known[1 - _REMEMBERED_REPORTS :], digest)
        return True


def _fingerprint_of(report: Metric | Source, counts: dict[str, float]) -> int:
    serving = [(name, float(counts[name])) for name in SERVING_COUNTERS if counts.get(name) is not None]
    requests, late = counts.get("requests"), counts.get("late")
    return fingerprint((report.ts, report.ongoing, report.queued, requests, late, report.gauges, *serving))
