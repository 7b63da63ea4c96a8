"""Starts the scraper, for `setpoint scrape` and `setpoint run`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from setpoint.ingest.scraper import Scraper
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.scrape_client import open_scrape_client
from setpoint_adapters.settings import Settings

if TYPE_CHECKING:
    from setpoint_adapters.kubernetes import Cluster


async def run_scraper(
    settings: Settings, bus: Bus, cluster: "Cluster | None" = None, allows: Callable[[str], bool] = lambda app: True
) -> None:
    """Publishes the metrics of every source that the settings and the specs name, until it is cancelled.

    With a `cluster`, the sources include the Pods of each app that `allows` accepts.
    """
    discover = None
    if cluster:
        from setpoint.ingest.pods import pod_endpoints

        discover = partial(pod_endpoints, cluster, settings.prefix)
    async with open_scrape_client(settings.scrape.timeout, settings.scrape.ca_file) as pages:
        await Scraper(bus, pages, settings.scrape, settings.mappings, discover, allows).run()
