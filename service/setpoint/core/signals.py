"""All of a deployment's sources, and how they add up to one reading."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf

from msgspec import Struct

from setpoint.core.ledger import MEMORY_S
from setpoint.core.reading import Measure, Reading
from setpoint.core.source import Source
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Metric
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import MAX_GAUGES

MAX_SOURCES = 50_000
_SPARE_SOURCES = 1000
_PRUNE_S = 600.0


class Signals(Struct):
    sources: dict[str, Source] = {}
    heard_at: float = -inf
    gateway_heard_at: float = -inf
    pruned_at: float = -inf

    def take(self, metric: Metric, is_replica: bool, spec: DeploymentSpec, now: float) -> Source | None:
        """The source, if the report was news."""
        source = self.sources.get(metric.source) or self._admit(metric.source, spec, now)
        if not source.take(metric, now):
            return None
        self.heard_at = now
        if is_replica:
            source.is_replica = True
        elif not source.is_replica:
            self.gateway_heard_at = now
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
        return sum(now - source.heard_at < spec.stale_after for source in self.sources.values())

    def read(self, spec: DeploymentSpec, ready: int, now: float) -> Reading | None:
        """None when no source is fresh."""
        since = now - spec.stale_after
        if now - self.pruned_at > _PRUNE_S:
            self._prune(since - MEMORY_S, now)  # Until then, a repeat of a source's last report is known for one.
        gateways, replicas = _Sums(), _Sums()
        for source in self.sources.values():
            if source.heard_at > since:
                (replicas if source.is_replica else gateways).add(source, since)
        return _combine(gateways, replicas, ready) if gateways.sources or replicas.sources else None

    def _admit(self, name: str, spec: DeploymentSpec, now: float) -> Source:
        limit = min(MAX_SOURCES, _SPARE_SOURCES + 2 * spec.max_replicas)
        if len(self.sources) >= limit and now - self.pruned_at >= 1:
            self._prune(now - spec.stale_after, now)
        if len(self.sources) >= limit:
            raise Refused(f"source: this deployment already has {limit} fresh sources, which is its limit")
        source = self.sources[name] = Source()
        return source

    def _prune(self, before: float, now: float) -> None:
        self.sources = {name: source for name, source in self.sources.items() if source.heard_at > before}
        self.pruned_at = now


class _Sums(Struct, gc=False):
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

    def add(self, source: Source, since: float) -> None:
        self.sources += 1
        if source.ongoing is not None or source.queued is not None:
            self.ongoing += source.ongoing or 0.0
            self.queued += source.queued or 0.0
            self.loads += 1
        if (requests := source.requests) is not None and requests.heard_at > since:
            if (rate := requests.take_rate()) is None:
                self.rate_pending = True
            else:
                self.rate += rate
                self.rates += 1
        if (late := source.late) is not None and late.heard_at > since and (rate := late.take_rate()) is not None:
            self.late_rate = (self.late_rate or 0.0) + rate
        if source.gauges:
            for name, value in source.gauges.items():
                if name in self.gauges or len(self.gauges) < MAX_GAUGES:
                    total, count = self.gauges.get(name, (0.0, 0))
                    self.gauges[name] = (total + value, count + 1)


def _combine(gateways: _Sums, replicas: _Sums, ready: int) -> Reading:
    """Gateways and replicas see the same requests, so the larger view counts, and not their sum."""

    def larger(at_gateways: float, at_replicas: float, reporting: int, plus: float = 0.0) -> Measure:
        assumed = at_replicas * ready / reporting if ready > reporting > 0 else at_replicas
        return Measure(plus + max(at_gateways, at_replicas), plus + max(at_gateways, assumed))

    load = larger(gateways.ongoing, replicas.ongoing + replicas.queued, replicas.loads, plus=gateways.queued)
    queued = gateways.queued + replicas.queued
    late_rate = gateways.late_rate
    if replicas.late_rate is not None:
        late_rate = max(late_rate or 0.0, replicas.late_rate)
    return Reading(
        load=load if gateways.loads or replicas.loads else None,
        rate=larger(gateways.rate, replicas.rate, replicas.rates) if gateways.rates or replicas.rates else None,
        ongoing=max(gateways.ongoing - replicas.queued, replicas.ongoing),
        queued=queued,
        late_rate=late_rate,
        gauges={
            name: larger(gateways.gauges.get(name, (0.0, 0))[0], *replicas.gauges.get(name, (0.0, 0)))
            for name in gateways.gauges | replicas.gauges
        },
        silent_replicas=max(0, ready - replicas.sources) if replicas.sources else 0,
        rate_pending=gateways.rate_pending or replicas.rate_pending,
    )
