"""Starts the scraper, for `setpoint scrape` and `setpoint run`."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from setpoint.ingest.scraper import Discover, Scraper
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.prometheus_api import PrometheusApi
from setpoint_adapters.metric_formats.scrape_client import open_scrape_client
from setpoint_adapters.settings import Settings
from setpoint_adapters.tls import tls_context

if TYPE_CHECKING:
    from setpoint_adapters.kubernetes import Cluster


async def run_scraper(
    settings: Settings, bus: Bus, cluster: "Cluster | None" = None, allows: Callable[[str], bool] = lambda app: True
) -> None:
    """Publishes the metrics of every source that the settings and the specs name, until it is cancelled.

    With a `cluster`, the sources include each deployment's Pods. The specs of apps that `allows` refuses are ignored.
    """
    discover = None
    if cluster:
        from setpoint.ingest.pods import pod_endpoints

        discover = partial(pod_endpoints, cluster, settings.prefix)
    async with open_scraper(settings, bus, discover) as scraper:
        await scraper.run(allows)


@asynccontextmanager
async def open_scraper(settings: Settings, bus: Bus, discover: Discover | None) -> AsyncIterator[Scraper]:
    scrape, prometheus, api = settings.scrape, settings.prometheus, None
    async with AsyncExitStack() as stack:
        tls = tls_context("scrape", scrape.ca_file, None, None)
        pages = await stack.enter_async_context(open_scrape_client(scrape.timeout, tls))
        if prometheus.url:
            tls = tls_context("prometheus", prometheus.ca_file, prometheus.cert_file, prometheus.key_file)
            api = PrometheusApi(await stack.enter_async_context(open_scrape_client(scrape.timeout, tls)), prometheus)
        yield Scraper(bus, pages, settings, discover, api)
