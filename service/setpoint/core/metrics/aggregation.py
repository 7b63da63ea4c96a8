"""All of a deployment's sources, and how they add up to one reading."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf, nextafter

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.metrics.concurrency import Concurrency
from setpoint.core.metrics.overflow import Overflow
from setpoint.core.metrics.reading import Reading, ReplicaReading
from setpoint.core.metrics.source import Source
from setpoint.core.metrics.sums import NO_SOURCES, combine, sum_sources
from setpoint_schemas.conditions import Condition
from setpoint_schemas.events import Metric
from setpoint_schemas.specs import DeploymentSpec

MAX_SOURCES = 50_000
_SPARE_SOURCES = 1000
_PRUNE_S = 600.0
_EVICTED_SHARE = 0.1


class MetricSources(Struct, rename=stored_names.METRIC_SOURCES):
    """The sources of one deployment. A source is fresh until it has been silent for the spec's `stale_after`."""

    by_name: dict[str, Source] = {}
    received_at: float = -inf  # The time of the last report from any source.
    gateway_received_at: float = -inf
    pruned_at: float = -inf
    backstep_at: float = -inf  # The time of the last report that was older than its source's last.
    overflow: Overflow | None = None
    concurrency: Concurrency = field(default_factory=Concurrency)
    collected_at: float = -inf
    queued: float = 0.0  # At the last `collect`.

    def record(self, metric: Metric, source: Source, spec: DeploymentSpec, now: float) -> bool:
        """Takes a report as of `now`, unless it is repeated or outdated. Returns whether it was taken."""
        if not source.record(metric, now, spec.stale_after):
            if source.backstep:
                self.backstep_at = max(self.backstep_at, source.backstep.received_at)
            return False
        if now > self.received_at:
            self.received_at = now
        if metric.kind == "replica":
            source.is_replica = True
        elif not source.is_replica and now > self.gateway_received_at:
            self.gateway_received_at = now
        return True

    def add(self, name: str, is_replica: bool, spec: DeploymentSpec, now: float) -> Source | None:
        """Adds a source at its first report. Returns None if the deployment has no room for it."""
        limit = min(MAX_SOURCES, _SPARE_SOURCES + 2 * spec.max_replicas)
        if len(self.by_name) >= limit and now - self.pruned_at >= 1:
            self._prune(now - spec.stale_after, now)
        if len(self.by_name) >= limit and not self._make_room(name, limit, spec, now):
            return None
        source = self.by_name[name] = Source(is_replica, added_at=now)
        return source

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        overflow = self.overflow
        return [overflow.condition()] if overflow and overflow.last_at > now - spec.stale_after else []

    def end(self, metric: Metric, spec: DeploymentSpec, now: float) -> None:
        """Takes a source's word that it is gone. The source is kept, stale, so that its late reports are ignored."""
        if (source := self.by_name.get(metric.source)) and metric.ts >= source.ts:
            received_at = min(source.received_at, now - spec.stale_after)
            self.by_name[metric.source] = Source(source.is_replica, nextafter(metric.ts, inf), received_at)

    def mark_replica(self, name: str, spec: DeploymentSpec, now: float, *, ended: bool) -> None:
        """Notes that a source is a replica. One that has ended goes stale at once, since others have its load now."""
        if source := self.by_name.get(name):
            source.is_replica = True
            if ended:
                source.received_at, source.backstep = min(source.received_at, now - spec.stale_after), None

    def collect(self, spec: DeploymentSpec, ready: int, now: float) -> Reading | None:
        """Updates the rate of every counter, and sums the fresh sources. Returns None if no source is fresh."""
        since = now - spec.stale_after
        if now - self.pruned_at > _PRUNE_S:
            self._prune(since - DEDUP_WINDOW_S, now)  # A stale source is kept a while, to recognise its repeats.
        if self.overflow and self.overflow.last_at <= since:
            self.overflow = None
        if self.backstep_at > since and self.received_at > since:  # The others' sum alone would read as a fall.
            for source in self.by_name.values():
                source.stay_fresh_through_backstep(spec.stale_after)
        gateways: list[Source] = []
        replicas: list[Source] = []
        for source in self.by_name.values():
            if source.received_at > since:
                (replicas if source.is_replica else gateways).append(source)
        if not gateways and not replicas:
            return None
        reading = combine(
            sum_sources(gateways, since, now) if gateways else NO_SOURCES,
            sum_sources(replicas, since, now) if replicas else NO_SOURCES,
            ready,
            self.concurrency,
            self.queued,
            min(max(now - self.collected_at, 0.001), spec.stale_after),
        )
        self.collected_at, self.queued = now, reading.queued
        return reading

    def replicas(self, since: float) -> dict[str, ReplicaReading]:
        """The figures of each replica that has reported after `since`, with the rates of the last `collect`."""
        return {
            name: ReplicaReading(source.ongoing, source.queued, source.gauges or {}, source.rates(since))
            for name, source in self.by_name.items()
            if source.is_replica and source.received_at > since
        }

    def replica_loads(self, spec: DeploymentSpec, now: float) -> Mapping[str, float]:
        """The load of any replica, by its id. A silent replica counts as loaded like the mean of the others."""
        loads = {name: replica.load for name, replica in self.replicas(now - spec.stale_after).items()}
        mean = sum(loads.values()) / max(len(loads), 1)
        return defaultdict(lambda: mean, loads)

    def count_fresh(self, spec: DeploymentSpec, now: float) -> int:
        since = now - spec.stale_after
        return len([source for source in self.by_name.values() if source.received_at > since])

    def _make_room(self, name: str, limit: int, spec: DeploymentSpec, now: float) -> bool:
        """Drops the sources that have reported for the shortest time, if `name` has come before. Steady ones stay."""
        overflow = self.overflow = self.overflow or Overflow(limit, now, now)
        if not overflow.has_returned(name, now) or now < overflow.evict_at:
            return False
        spans = {known: source.received_at - source.added_at for known, source in self.by_name.items()}
        unsteady = sorted((known for known, span in spans.items() if span < spec.stale_after), key=spans.__getitem__)
        # A flood must not cost a sort for each name, so many go at once, and a search that finds too few is not
        # repeated within the second.
        batch = int(limit * _EVICTED_SHARE)
        for known in unsteady[:batch]:
            del self.by_name[known]
        if len(unsteady) < batch:
            overflow.evict_at = now + 1
        return len(self.by_name) < limit

    def _prune(self, before: float, now: float) -> None:
        self.by_name = {name: source for name, source in self.by_name.items() if source.received_at > before}
        self.pruned_at = now
