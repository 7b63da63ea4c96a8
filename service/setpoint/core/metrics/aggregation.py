"""All of a deployment's sources, and how they add up to one reading."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf

from msgspec import Struct

from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.metrics.reading import Measure, Reading
from setpoint.core.metrics.source import Source
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Metric
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import MAX_GAUGES

MAX_SOURCES = 50_000
_SPARE_SOURCES = 1000
_PRUNE_S = 600.0


class MetricSources(Struct):
    sources: dict[str, Source] = {}
    heard_at: float = -inf
    gateway_heard_at: float = -inf
    pruned_at: float = -inf

    def take(self, metric: Metric, source: Source, now: float) -> bool:
        """Whether the report was news."""
        if not source.take(metric, now):
            return False
        self.heard_at = now
        if metric.kind == "replica":
            source.is_replica = True
        elif not source.is_replica:
            self.gateway_heard_at = now
        return True

    def admit(self, name: str, is_replica: bool, spec: DeploymentSpec, now: float) -> Source:
        limit = min(MAX_SOURCES, _SPARE_SOURCES + 2 * spec.max_replicas)
        if len(self.sources) >= limit and now - self.pruned_at >= 1:
            self._prune(now - spec.stale_after, now)
        if len(self.sources) >= limit:
            raise Refused(f"source: this deployment already has {limit} fresh sources, which is its limit")
        source = self.sources[name] = Source(is_replica)
        return source

    def note_replica(self, name: str, spec: DeploymentSpec, now: float, *, ended: bool) -> None:
        """A source turned out to be a replica. The load of one that has ended is on the others by now."""
        if source := self.sources.get(name):
            source.is_replica = True
            if ended:
                source.heard_at = min(source.heard_at, now - spec.stale_after)

    def replica_loads(self, spec: DeploymentSpec, now: float) -> Mapping[str, float]:
        """By any replica's id. One that is silent counts as loaded like the mean of the others."""
        since = now - spec.stale_after
        loads = {name: each.load for name, each in self.sources.items() if each.is_replica and each.heard_at > since}
        mean = sum(loads.values()) / max(len(loads), 1)
        return defaultdict(lambda: mean, loads)

    def count_fresh(self, spec: DeploymentSpec, now: float) -> int:
        since = now - spec.stale_after
        return len([source for source in self.sources.values() if source.heard_at > since])

    def read(self, spec: DeploymentSpec, ready: int, now: float) -> Reading | None:
        """None when no source is fresh."""
        since = now - spec.stale_after
        if now - self.pruned_at > _PRUNE_S:
            self._prune(since - DEDUP_WINDOW_S, now)  # Until then, a repeat of a source's last report is known for one.
        gateways: list[Source] = []
        replicas: list[Source] = []
        for source in self.sources.values():
            if source.heard_at > since:
                (replicas if source.is_replica else gateways).append(source)
        return _combine(_sum(gateways, since), _sum(replicas, since), ready) if gateways or replicas else None

    def _prune(self, before: float, now: float) -> None:
        self.sources = {name: source for name, source in self.sources.items() if source.heard_at > before}
        self.pruned_at = now


class _Sums(Struct, frozen=True, gc=False):
    """Over the sources of one kind, each total with the number of sources behind it."""

    sources: int = 0
    ongoing: float = 0.0
    queued: float = 0.0
    loads: int = 0
    rate: float = 0.0
    rates: int = 0
    rate_pending: bool = False
    late_rate: float | None = None
    gauges: dict[str, tuple[float, int]] = {}


_NO_SOURCES = _Sums()


def _sum(sources: list[Source], since: float) -> _Sums:
    if not sources:
        return _NO_SOURCES
    ongoing = queued = rate = 0.0
    loads = rates = 0
    rate_pending, late_rate = False, None
    gauges: dict[str, tuple[float, int]] = {}
    for source in sources:
        if source.ongoing is not None or source.queued is not None:
            ongoing += source.ongoing or 0.0
            queued += source.queued or 0.0
            loads += 1
        if (requests := source.requests) is not None and requests.heard_at > since:
            if (own := requests.take_rate()) is None:
                rate_pending = True
            else:
                rate += own
                rates += 1
        if (late := source.late) is not None and late.heard_at > since and (own := late.take_rate()) is not None:
            late_rate = (late_rate or 0.0) + own
        if source.gauges:
            _add_gauges(gauges, source.gauges)
    return _Sums(len(sources), ongoing, queued, loads, rate, rates, rate_pending, late_rate, gauges)


def _add_gauges(sums: dict[str, tuple[float, int]], gauges: dict[str, float]) -> None:
    for name, value in gauges.items():
        if name in sums or len(sums) < MAX_GAUGES:
            total, count = sums.get(name, (0.0, 0))
            sums[name] = (total + value, count + 1)


def _combine(gateways: _Sums, replicas: _Sums, ready: int) -> Reading:
    load = rate = None
    if gateways.loads or replicas.loads:
        load = _larger(gateways.ongoing, replicas.ongoing + replicas.queued, replicas.loads, ready, gateways.queued)
    if gateways.rates or replicas.rates:
        rate = _larger(gateways.rate, replicas.rate, replicas.rates, ready)
    ongoing, queued = max(gateways.ongoing - replicas.queued, replicas.ongoing), gateways.queued + replicas.queued
    late_rate = gateways.late_rate
    if replicas.late_rate is not None:
        late_rate = max(late_rate or 0.0, replicas.late_rate)
    gauges = {}
    for name in gateways.gauges | replicas.gauges:
        gauges[name] = _larger(gateways.gauges.get(name, (0.0, 0))[0], *replicas.gauges.get(name, (0.0, 0)), ready)
    silent_replicas = ready - replicas.sources if ready > replicas.sources > 0 else 0
    rate_pending = gateways.rate_pending or replicas.rate_pending
    return Reading(load, rate, ongoing, queued, late_rate, gauges, silent_replicas, rate_pending)


def _larger(at_gateways: float, at_replicas: float, reporting: int, ready: int, plus: float = 0.0) -> Measure:
    """Gateways and replicas see the same requests, so the larger view counts, and not their sum."""
    seen = plus + max(at_gateways, at_replicas)
    return Measure(seen, plus + max(at_gateways, at_replicas * ready / reporting) if ready > reporting > 0 else seen)
