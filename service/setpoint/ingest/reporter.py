"""Publishes the reports of a deployment's sources, and says when one has gone."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import structlog
from opentelemetry import metrics

from setpoint.ingest.specs import Specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.pages import PageTranslator
from setpoint_adapters.metric_formats.samples import Sample
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_schemas.events import Metric
from setpoint_schemas.ports import Unreachable

logger = structlog.get_logger()
_scrapes = metrics.get_meter("setpoint").create_counter("setpoint.scrapes", "{scrape}", "Scrapes, by outcome.")


class Reporter:
    """The reporter for those sources of one deployment that follow one of `mappings`."""

    def __init__(self, bus: Bus, specs: Specs, app: str, deployment: str, mappings: Sequence[MetricMapping]) -> None:
        self.app = app
        self.deployment = deployment
        self._mappings = mappings
        self.names = frozenset(name for mapping in mappings for name in mapping.names)
        self._bus = bus
        self._specs = specs
        self._translators: dict[str, PageTranslator] = {}
        self._reported_ts: dict[str, float] = {}
        self._approximations: set[str] = set()

    @property
    def labels(self) -> dict[str, str]:
        return {"app": self.app, "deployment": self.deployment}

    def translate(self, source: str, page: Sequence[Sample], ts: float) -> Metric:
        """Raises `Refused` if the page makes no report."""
        origin = Origin(self.app, self.deployment, source)
        if source not in self._translators:
            self._translators[source] = PageTranslator(origin, self._mappings)
        translator = self._translators[source]
        metric = translator.read(page, ts, self._specs.latency_limits(origin))
        if (cause := translator.approximation) and cause not in self._approximations:
            self._approximations.add(cause)
            logger.warning("the share of requests within a limit is approximate", cause=cause, **self.labels)
        return metric

    def is_news(self, source: str, ts: float) -> bool:
        return ts > self._reported_ts.get(source, 0.0)

    async def publish(self, reports: Sequence[Metric]) -> None:
        """Raises `Unreachable`. A report that fails is not sent again, since the next is the better one."""
        self._reported_ts.update((report.source, report.ts) for report in reports)
        await self._bus.publish(reports)
        self.count("ok", len(reports))

    def count(self, outcome: str, scrapes: int = 1) -> None:
        _scrapes.add(scrapes, self.labels | {"outcome": outcome})

    async def end_all_but(self, sources: Collection[str]) -> None:
        """Reports every other source as gone. If that fails, the next call tries again."""
        now = self._bus.clock.now()
        ended = [
            Metric(ts=max(ts, now), app=self.app, deployment=self.deployment, source=source, gone=True)
            for source, ts in self._reported_ts.items()
            if source not in sources
        ]
        with suppress(Unreachable):
            if ended:
                await self._bus.publish(ended)
            self.forget_all_but(sources)

    def forget_all_but(self, sources: Collection[str]) -> None:
        self._translators = {source: each for source, each in self._translators.items() if source in sources}
        self._reported_ts = {source: ts for source, ts in self._reported_ts.items() if source in sources}
