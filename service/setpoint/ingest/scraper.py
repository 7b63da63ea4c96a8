"""Scrapes each source on its own timer, so that a slow one holds up no other. A failed scrape reports nothing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import structlog

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint.ingest.prometheus import PrometheusReader
from setpoint.ingest.reporter import Reporter
from setpoint.ingest.specs import Specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.endpoints import Endpoint, static_endpoints
from setpoint_adapters.metric_formats.prometheus import read_page
from setpoint_adapters.metric_formats.prometheus_api import PrometheusApi
from setpoint_adapters.metric_formats.scrape_client import ScrapeClient
from setpoint_adapters.metric_formats.settings import Target
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import WatchedDeployment
from setpoint_schemas.specs import DeploymentSpec

K = TypeVar("K", bound=Hashable)
Discover = Callable[[WatchedDeployment, Target], Awaitable[list[Endpoint]]]
_Key = tuple[str, str]  # An app and one of its deployments.

logger = structlog.get_logger()


class Scraper:
    """Reads the targets that have `urls`, the Pods that `discover` finds, and what each spec asks of `prometheus`."""

    def __init__(
        self,
        bus: Bus,
        pages: ScrapeClient,
        settings: Settings,
        discover: Discover | None = None,
        prometheus: PrometheusApi | None = None,
    ) -> None:
        self._bus = bus
        self._pages = pages
        self._settings = settings
        self._discover = discover
        self._specs = Specs(bus)
        self._new_reader = prometheus and partial(PrometheusReader, prometheus, bus, self._specs, settings)

    async def run(self, allows: Callable[[str], bool] = lambda app: True) -> None:
        """Runs until cancelled. It follows the specs of the apps that `allows` accepts."""
        scrape = self._settings.scrape
        async with asyncio.TaskGroup() as group:
            group.create_task(self._specs.follow())
            static = static_endpoints(scrape.targets)
            for endpoint in static:
                source = endpoint.origin.source
                group.create_task(self._scrape(self._reporter(endpoint.target), {source: endpoint}, source))
            logger.info("scraping", urls=len(static), pods=bool(self._discover), prometheus=bool(self._new_reader))
            checks, pods, queries = (_Tasks(group, work) for work in (self._check, self._follow_pods, self._query))
            configured = {(target.app, target.deployment) for target in scrape.targets}
            listed = {(endpoint.origin.app, endpoint.origin.deployment) for endpoint in static}
            queried: set[_Key] = set()
            while True:
                applied = {key: spec for key, spec in self._specs.deployments().items() if allows(key[0])}
                on_pods = applied.keys() - listed if self._discover else set()
                # A deployment whose spec drops its queries keeps its task, which has to report them as gone.
                queried = {key for key, spec in applied.items() if spec.prometheus or key in queried}
                pods.keep(on_pods)
                queries.keep(queried if self._new_reader else ())
                checks.keep(configured | on_pods | queried)
                await self._bus.clock.sleep(min(scrape.interval, 1))

    async def _check(self, key: _Key) -> None:
        log = ThrottledLog("a target does not fit its spec", app=key[0], deployment=key[1])
        async for now in self._intervals():
            log.update(self._mismatch(*key), now)

    def _mismatch(self, app: str, deployment: str) -> str | None:
        spec, interval = self._specs.deployment(app, deployment), self._settings.scrape.interval
        if spec is None:
            return self._specs.why_unknown(app, deployment)
        if spec.stale_after <= interval:
            return f"it is scraped every {interval:g}s, but a report goes stale after {spec.stale_after:g}s"
        if spec.prometheus and not self._new_reader:
            return "its spec reads from Prometheus, but the setting prometheus.url is not set"
        return None

    async def _query(self, key: _Key) -> None:
        assert self._new_reader
        reader = self._new_reader(*key)
        async for _ in self._intervals():
            if spec := self._specs.deployment(*key):
                await reader.read_inputs(spec)

    async def _follow_pods(self, key: _Key) -> None:
        app, deployment = key
        configured = (each for each in self._settings.scrape.targets if (each.app, each.deployment) == key)
        target = next(configured, Target(app=app, deployment=deployment))
        log = ThrottledLog("cannot find the Pods", app=app, deployment=deployment)
        reporter = self._reporter(target)
        reader = self._new_reader(*key) if self._new_reader and self._settings.prometheus.pods else None
        pods: dict[str, Endpoint] = {}
        async with asyncio.TaskGroup() as group:
            scrapes = _Tasks(group, partial(self._scrape, reporter, pods))
            async for now in self._intervals():
                if (spec := self._specs.deployment(app, deployment)) is None:
                    continue
                try:
                    found = await self._find_pods(target, spec)
                except (Refused, Unreachable) as error:  # The Pods that are known keep being read.
                    log.report(error, now)
                else:
                    log.clear()
                    pods.clear()
                    pods.update((each.origin.source, each) for each in found)
                scrapes.keep(() if reader else pods)
                await reporter.end_all_but(pods)
                if reader:
                    await reader.read_pods(reporter, spec, list(pods.values()))

    async def _find_pods(self, target: Target, spec: DeploymentSpec) -> list[Endpoint]:
        """A spec that lists its replicas among Prometheus's sources has no Pods to find, or they would count twice."""
        assert self._discover
        for source in spec.prometheus.sources if self._new_reader else ():
            with suppress(Refused):  # The reader logs a mapping that is unknown.
                if self._settings.mappings_for(source.mapping)[0].kind == "replica":
                    return []
        watched = WatchedDeployment(target.app, target.deployment, spec.workload, spec.control)
        return await self._discover(watched, target)

    async def _scrape(self, reporter: Reporter, endpoints: Mapping[str, Endpoint], source: str) -> None:
        """Scrapes one source. Its endpoint is looked up each time, since a Pod's readiness and address may change."""
        log = ThrottledLog("a scrape failed", **reporter.labels, source=source, url=endpoints[source].url)
        serves_json = False
        async for now in self._intervals():
            endpoint = endpoints[source]
            try:
                if not serves_json:
                    page = await self._pages.fetch(endpoint.url, endpoint.target.token)
                    serves_json = page.startswith(b"[") and endpoint.url.endswith("/metrics")
                if serves_json:  # That is `trtllm-serve`, which has its page elsewhere.
                    url = f"{endpoint.url.removesuffix('/metrics')}/prometheus/metrics"
                    page = await self._pages.fetch(url, endpoint.target.token)
                ts = self._bus.clock.now()
                samples = await asyncio.to_thread(read_page, page, reporter.names)
                await reporter.publish([reporter.translate(source, samples, ts)])
            except (Refused, Unreachable) as error:
                serves_json = False
                if endpoint.ready:
                    log.report(error, now)
                reporter.count("failed" if endpoint.ready else "not_ready")
            else:
                log.clear()

    def _reporter(self, target: Target) -> Reporter:
        mappings = self._settings.mappings_for(target.mapping)
        return Reporter(self._bus, self._specs, target.app, target.deployment, mappings)

    async def _intervals(self) -> AsyncIterator[float]:
        clock = self._bus.clock
        while True:
            started = clock.monotonic()
            yield started
            await clock.sleep(max(0, started + self._settings.scrape.interval - clock.monotonic()))


class _Tasks(Generic[K]):
    """One task for each key that is wanted."""

    def __init__(self, group: asyncio.TaskGroup, work: Callable[[K], Coroutine[Any, Any, None]]) -> None:
        self._group = group
        self._work = work
        self._running: dict[K, asyncio.Task[None]] = {}

    def keep(self, keys: Iterable[K]) -> None:
        wanted = set(keys)
        for key in self._running.keys() - wanted:
            self._running.pop(key).cancel()
        for key in wanted - self._running.keys():
            self._running[key] = self._group.create_task(self._work(key))
