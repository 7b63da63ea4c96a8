"""Reads a deployment's Pods, other sources and gauges from Prometheus. What cannot be read is not reported."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint.ingest.reporter import Reporter
from setpoint.ingest.specs import Specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.endpoints import Endpoint
from setpoint_adapters.metric_formats.prometheus_api import PrometheusApi, Scrape
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused, encode
from setpoint_schemas.events import Metric
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.specs import DeploymentSpec, PrometheusSource

PODS_PER_QUERY = 25  # A vLLM Pod has about a hundred series of interest, and a reply has a limit.


class _Part(NamedTuple):
    """One gauge or one source of a spec. It fails, and is logged, by itself."""

    read: Callable[[Reporter, DeploymentSpec], Awaitable[None]]
    reporter: Reporter
    log: ThrottledLog


class PrometheusReader:
    """The reader of one deployment."""

    def __init__(self, api: PrometheusApi, bus: Bus, specs: Specs, settings: Settings, app: str, name: str) -> None:
        self._api = api
        self._clock = bus.clock
        self._settings = settings
        self._new_reporter = partial(Reporter, bus, specs, app, name)
        self._new_log = partial(ThrottledLog, "reading from Prometheus failed", app=app, deployment=name)
        self._pods_log = self._new_log(reading="Pods")
        self._too_rare = ThrottledLog("Prometheus scrapes too seldom", app=app, deployment=name)
        self._parts: dict[object, _Part] = {}

    async def read_pods(self, reporter: Reporter, spec: DeploymentSpec, pods: Sequence[Endpoint]) -> None:
        async def read(batch: Sequence[Endpoint]) -> None:
            found = await self._api.pod_scrapes(reporter.names, batch[0].namespace, [each.pod for each in batch])
            scrapes = {each.origin.source: found.get(each.pod, []) for each in batch}
            await self._report(reporter, spec, scrapes, {each.origin.source for each in batch if not each.ready})

        batches = [pods[start : start + PODS_PER_QUERY] for start in range(0, len(pods), PODS_PER_QUERY)]
        await self._attempt(self._pods_log, reporter, *map(read, batches))

    async def read_inputs(self, spec: DeploymentSpec) -> None:
        """Reads the spec's gauges and sources. Those that the spec no longer has are reported as gone."""
        inputs = spec.prometheus
        makers: dict[object, Callable[[], _Part]] = {name: partial(self._gauge_part, name) for name in inputs.gauges}
        for index, source in enumerate(inputs.sources):
            makers[index, encode(source)] = partial(self._source_part, index, source)
        for key in self._parts.keys() - makers.keys():
            await self._parts.pop(key).reporter.end_all_but(())
        self._parts |= {key: make() for key, make in makers.items() if key not in self._parts}
        parts = self._parts.values()
        await asyncio.gather(*(self._attempt(log, reporter, read(reporter, spec)) for read, reporter, log in parts))

    def _gauge_part(self, name: str) -> _Part:
        return _Part(partial(self._read_gauge, name), self._new_reporter([]), self._new_log(reading=f"gauges.{name}"))

    def _source_part(self, index: int, source: PrometheusSource) -> _Part:
        mappings = []
        with suppress(Refused):  # Each read names a mapping that is unknown.
            mappings = self._settings.mappings_for(source.mapping)
        log = self._new_log(reading=f"sources[{index}]")
        return _Part(partial(self._read_source, index), self._new_reporter(mappings), log)

    async def _read_gauge(self, name: str, reporter: Reporter, spec: DeploymentSpec) -> None:
        gauges, now = {name: await self._api.value(spec.prometheus.gauges[name])}, self._clock.now()
        source = f"query:{name}"[:253]
        await reporter.publish(
            [Metric(ts=now, app=reporter.app, deployment=reporter.deployment, source=source, gauges=gauges)]
        )

    async def _read_source(self, index: int, reporter: Reporter, spec: DeploymentSpec) -> None:
        source = spec.prometheus.sources[index]
        kind = self._settings.mappings_for(source.mapping)[0].kind
        found = await self._api.scrapes(reporter.names, source.match)
        # One gateway may be listed once for each of its routes, and each listing is a source of its own.
        suffix = f"/{index}" if kind == "gateway" else ""
        scrapes = {f"{name[:250]}{suffix}": each for name, each in found.items()}
        if not scrapes:
            raise Refused("no series has these labels and one of the mapping's names")
        reporter.forget_all_but(scrapes)
        await self._report(reporter, spec, scrapes)

    async def _report(
        self,
        reporter: Reporter,
        spec: DeploymentSpec,
        scrapes: Mapping[str, Sequence[Scrape]],
        not_ready: Collection[str] = (),
    ) -> None:
        """Publishes each source that has a new scrape. Then it raises `Refused` if a ready one had no usable scrape."""
        reports, faults = [], []
        for source, of_targets in scrapes.items():
            try:
                scrape = self._fresh_scrape(of_targets, spec.stale_after)
                if reporter.is_news(source, scrape.ts):
                    reports.append(reporter.translate(source, scrape.samples, scrape.ts))
            except Refused as error:
                if source in not_ready:
                    reporter.count("not_ready")
                else:
                    faults.append(f"{source}: {error}")
        if reports:
            await reporter.publish(reports)
        if faults:
            raise Refused(faults[0])

    def _fresh_scrape(self, of_targets: Sequence[Scrape], stale_after: float) -> Scrape:
        """Only one target counts for a Pod, because two monitors often scrape the same one."""
        if not of_targets:
            raise Refused("Prometheus has no recent series of it with one of the mapping's names")
        now = self._clock.now()
        if (scrape := next((each for each in of_targets if abs(now - each.ts) < stale_after), None)) is None:
            raise Refused(f"its last scrape is {now - of_targets[0].ts:.0f}s old, and stale_after is {stale_after:g}s")
        if scrape.interval_s + self._settings.scrape.interval >= stale_after:
            advice = f"a sample comes every {scrape.interval_s:.0f}s; set stale_after to twice that or more"
            self._too_rare.report(advice, self._clock.monotonic())
        return scrape

    async def _attempt(self, log: ThrottledLog, reporter: Reporter, *reads: Awaitable[None]) -> None:
        async def failure(read: Awaitable[None]) -> str | None:
            try:
                await read
            except (Refused, Unreachable) as error:
                reporter.count("failed")
                return str(error)
            return None

        failures = await asyncio.gather(*map(failure, reads))
        log.update(next(filter(None, failures), None), self._clock.monotonic())
