"""Gathers samples that come one at a time, late, twice or out of order into whole reports.

A `metric` event replaces its source's last one, so half a report would read as half the load.
"""

import math
import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.samples import MAX_SOURCE_SERIES, Sample, SamplesByName, by_name
from setpoint_adapters.metric_formats.settings import Route
from setpoint_adapters.metric_formats.translator import LatencyLimits, MetricTranslator, Origin
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.events import Metric
from setpoint_schemas.values import MAX_AHEAD_S

MAX_SERIES = 200_000
MAX_LABEL_CHARS = 253
SERIES_STALE_S = 90.0  # Longer than the minute that OpenTelemetry's SDKs leave between exports.
SOURCE_EXPIRY_S = 300.0

_LABEL = re.compile(r"\{([^{}]+)\}")


class _GaugeSeries:
    """A series whose latest value is all that counts."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def add(self, sample: Sample) -> None:
        if sample.ts >= self.sample.ts:
            self.sample = sample


class _CounterSeries:
    """A series counted from when it was first seen, so that a sum does not jump when a series joins or resets."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._rise = sample.value if sample.delta else 0.0
        self._counted: tuple[float, ...] = (sample.ts,)  # The latest deltas, which a collector may send again.

    def add(self, sample: Sample) -> None:
        last = self.sample
        if sample.delta and sample.ts not in self._counted:
            self._counted = (*self._counted[-15:], sample.ts)
            self._rise += sample.value
            self.sample = replace(sample, ts=max(last.ts, sample.ts))
        elif not sample.delta and sample.ts > last.ts:
            restarted = sample.started > last.ts and sample.started != last.started
            self._rise += sample.rise_since(0.0 if restarted else last.value)
            self.sample = sample

    def take_rise(self) -> Sample:
        rise, self._rise = self._rise, 0.0
        return replace(self.sample, value=rise)


class _Source:
    def __init__(self, translator: MetricTranslator, now: float) -> None:
        self.translator = translator
        self.series: dict[tuple[int, bool], _GaugeSeries | _CounterSeries] = {}  # By series, and whether a level.
        self.received_at = now
        self.waiting_since: float | None = None
        self.reported_ts: float | None = None

    def expire_series(self) -> int:
        """Forgets the series that have ended, and says how many."""
        horizon = max(each.sample.ts for each in self.series.values()) - SOURCE_EXPIRY_S
        held, self.series = self.series, {key: each for key, each in self.series.items() if each.sample.ts >= horizon}
        return len(held) - len(self.series)

    def whole_report(self, linger_over: bool) -> tuple[SamplesByName, SamplesByName, float] | None:
        """The levels, the rises and their time, once every series has news or the wait for the rest is over."""
        newest = max(each.sample.ts for each in self.series.values())
        if self.reported_ts is not None and newest <= self.reported_ts:
            self.waiting_since = None
            return None
        live = [
            each
            for each in self.series.values()
            if newest - each.sample.ts < SERIES_STALE_S and not math.isnan(each.sample.value)
        ]
        expected = (each.sample for each in live if not each.sample.delta)
        if not linger_over and (self.reported_ts is None or any(each.ts <= self.reported_ts for each in expected)):
            return None
        self.waiting_since, self.reported_ts = None, newest
        levels = by_name(each.sample for each in live if isinstance(each, _GaugeSeries))
        rises = by_name(each.take_rise() for each in self.series.values() if isinstance(each, _CounterSeries))
        return levels, rises, newest


class Assembler:
    """Gathers the samples of one route into reports. `now` is Unix time by this process's clock."""

    def __init__(self, route: Route, mapping: MetricMapping) -> None:
        self._route = route
        self._mapping = mapping
        self._levels, self._counters = mapping.levels, mapping.counters
        self._matched_labels = {"le"} | {label for each in self._levels + self._counters for label in each.labels}
        self._sources: dict[Origin, _Source] = {}
        self._series = 0

    @property
    def has_sources(self) -> bool:
        return bool(self._sources)

    def add(self, sample: Sample, now: float) -> None:
        """Record one sample, or raise `Refused`. A sample that the route does not ask for is ignored."""
        if not self._route.match.items() <= sample.labels.items():
            return
        if any(each.matches(sample) for each in self._levels):
            self._add(sample, now, level=True)
        if not math.isnan(sample.value) and any(each.matches(sample) for each in self._counters):
            self._add(sample, now, level=False)

    def _add(self, sample: Sample, now: float, level: bool) -> None:
        _check(sample, level, now)
        origin = self._origin(sample)
        source = self._sources.get(origin) or _Source(MetricTranslator(origin, self._mapping), now)
        key = sample.series, level
        kept = replace(sample, labels=self._needed_labels(sample.labels))
        if series := source.series.get(key):
            series.add(kept)
        else:
            self._admit_series(origin, source)
            source.series[key] = _GaugeSeries(kept) if level else _CounterSeries(kept)
        source.received_at = now
        source.waiting_since = now if source.waiting_since is None else source.waiting_since

    def reports(
        self, now: float, limits: Callable[[Origin], LatencyLimits], incomplete: Callable[[Origin, Refused], None]
    ) -> list[Metric]:
        """The reports that are ready. Sources that have been silent for long are forgotten."""
        reports = []
        for origin, source in list(self._sources.items()):
            if source.waiting_since is None:
                if now - source.received_at > SOURCE_EXPIRY_S:
                    self._series -= len(self._sources.pop(origin).series)
            elif whole := source.whole_report(linger_over=now - source.waiting_since >= self._route.linger):
                try:
                    reports.append(source.translator.read(*whole, limits(origin)))
                except Refused as error:
                    incomplete(origin, error)
                self._series -= source.expire_series()
        return reports

    def _origin(self, sample: Sample) -> Origin:
        def label(name: re.Match[str]) -> str:
            if name[1] not in sample.labels:
                raise Refused(f"{sample.name}: it has no label {name[1]}, which the route needs")
            return sample.labels[name[1]]

        route = self._route
        origin = Origin(*(_LABEL.sub(label, each) for each in (route.app, route.deployment, route.source)))
        if origin not in self._sources:
            convert({"ts": 0, "app": origin.app, "deployment": origin.deployment, "source": origin.source}, Metric)
        return origin

    def _needed_labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        """The labels that the mapping will read again. The rest are dropped to bound a series' size."""
        return {name: labels[name][:MAX_LABEL_CHARS] for name in self._matched_labels if name in labels}

    def _admit_series(self, origin: Origin, source: _Source) -> None:
        if len(source.series) >= MAX_SOURCE_SERIES:
            raise Refused(f"the source {origin.source} has reached the limit of {MAX_SOURCE_SERIES} series")
        if self._series >= MAX_SERIES:
            raise Refused(f"the route has reached the limit of {MAX_SERIES} series")
        self._series += 1
        self._sources[origin] = source


def _check(sample: Sample, level: bool, now: float) -> None:
    if not math.isnan(sample.value):
        sample.checked()
    if not 0 < sample.ts <= now + MAX_AHEAD_S:
        raise Refused(f"{sample.name}: its time is missing, or over an hour ahead")
    if level and sample.delta:
        raise Refused(f"{sample.name}: a level cannot be read from deltas; export it as cumulative")
