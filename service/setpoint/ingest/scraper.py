"""Scrapes each source on its own timer, so that a slow one holds up no other. A failed scrape reports nothing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from typing import Any, Generic, TypeVar

import structlog
from opentelemetry import metrics

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint.ingest.specs import Specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.endpoints import Endpoint, static_endpoints
from setpoint_adapters.metric_formats.mapping import MetricMapping, find_mapping
from setpoint_adapters.metric_formats.prometheus import read_page
from setpoint_adapters.metric_formats.scrape_client import ScrapeClient
from setpoint_adapters.metric_formats.settings import ScrapeSettings, Target
from setpoint_adapters.metric_formats.translator import MetricTranslator
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import WatchedDeployment

K = TypeVar("K", bound=Hashable)
Discover = Callable[[WatchedDeployment, Target], Awaitable[list[Endpoint]]]

logger = structlog.get_logger()
_scrapes = metrics.get_meter("setpoint").create_counter("setpoint.scrapes", "{scrape}", "Scrapes, by outcome.")


class Scraper:
    """Scrapes the targets that have `urls` and, given `discover`, the Pods of every app that `allows` accepts."""

    def __init__(
        self,
        bus: Bus,
        pages: ScrapeClient,
        settings: ScrapeSettings,
        mappings: dict[str, MetricMapping],
        discover: Discover | None = None,
        allows: Callable[[str], bool] = lambda app: True,
    ) -> None:
        self._bus = bus
        self._pages = pages
        self._settings = settings
        self._mappings = mappings
        self._discover = discover
        self._allows = allows
        self._specs = Specs(bus)

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._specs.follow())
            static = static_endpoints(self._settings.targets)
            for endpoint in static:
                group.create_task(self._scrape(endpoint))
            logger.info("scraping", urls=len(static), pods=bool(self._discover))
            checks, discoveries = _Tasks(group, self._check), _Tasks(group, self._scrape_pods)
            configured = {(target.app, target.deployment) for target in self._settings.targets}
            listed = {(endpoint.origin.app, endpoint.origin.deployment) for endpoint in static}
            while True:
                applied = self._specs.deployments() if self._discover else ()
                on_pods = {(app, name) for app, name in applied if self._allows(app)} - listed
                discoveries.keep(on_pods)
                checks.keep(configured | on_pods)
                await self._bus.clock.sleep(min(self._settings.interval, 1))

    async def _check(self, key: tuple[str, str]) -> None:
        log = ThrottledLog("a target does not fit its spec", app=key[0], deployment=key[1])
        async for now in self._intervals():
            log.update(self._mismatch(*key), now)

    def _mismatch(self, app: str, deployment: str) -> str | None:
        spec, interval = self._specs.deployment(app, deployment), self._settings.interval
        if spec and spec.stale_after <= interval:
            return f"it is scraped every {interval:g}s, but a report goes stale after {spec.stale_after:g}s"
        return self._specs.why_unknown(app, deployment)

    async def _scrape_pods(self, key: tuple[str, str]) -> None:
        assert self._discover
        app, deployment = key
        configured = (each for each in self._settings.targets if (each.app, each.deployment) == key)
        target = next(configured, Target(app=app, deployment=deployment))
        log = ThrottledLog("cannot find the Pods", app=app, deployment=deployment)
        async with asyncio.TaskGroup() as group:
            sources = _Tasks(group, self._scrape)
            async for now in self._intervals():
                if (spec := self._specs.deployment(app, deployment)) is None:
                    continue
                watched = WatchedDeployment(app, deployment, spec.workload, spec.control)
                try:
                    sources.keep(await self._discover(watched, target))
                    log.clear()
                except (Refused, Unreachable) as error:  # The Pods that are known keep being scraped.
                    log.report(error, now)

    async def _scrape(self, endpoint: Endpoint) -> None:
        origin, target = endpoint.origin, endpoint.target
        mapping = find_mapping(target.mapping or self._settings.mapping, self._mappings)
        meter, names = MetricTranslator(origin, mapping), mapping.names
        labels = {"app": origin.app, "deployment": origin.deployment}
        log = ThrottledLog("a scrape failed", **labels, source=origin.source, url=endpoint.url)
        async for now in self._intervals():
            try:
                page = await self._pages.fetch(endpoint.url, target.token)
                ts = self._bus.clock.now()
                samples = await asyncio.to_thread(read_page, page, names)
                await self._bus.publish([meter.read(samples, ts, self._specs.max_wait(origin))])
            except (Refused, Unreachable) as error:  # Not sent again: the next scrape is the better report.
                if endpoint.ready:
                    log.report(error, now)
                _scrapes.add(1, labels | {"outcome": "failed" if endpoint.ready else "not_ready"})
            else:
                log.clear()
                _scrapes.add(1, labels | {"outcome": "ok"})

    async def _intervals(self) -> AsyncIterator[float]:
        clock = self._bus.clock
        while True:
            started = clock.monotonic()
            yield started
            await clock.sleep(max(0, started + self._settings.interval - clock.monotonic()))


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
