"""`setpoint scrape`."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict, replace
from typer import Argument, Option

from setpoint.cli.connection import connects
from setpoint_adapters.extras import needs_extra
from setpoint_adapters.metric_formats.settings import ScrapeSettings, Target
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.errors import shown


@connects
async def scrape(
    settings: Settings,
    targets: Annotated[
        list[str] | None, Argument(metavar="[APP/DEPLOYMENT=URL]...", help="Besides those in the config file.")
    ] = None,
    kubernetes: Annotated[bool, Option("--kubernetes", help="Scrape the Pods of every deployment.")] = False,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="Implies --kubernetes.")] = None,
    context: Annotated[str | None, Option(metavar="NAME", help="Of the kubeconfig. Implies --kubernetes.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Follow only these apps' specs. Repeat it, or use a pattern."),
    ] = None,
    mapping: Annotated[str | None, Option(metavar="NAME", help="Which metrics to read.  [default: auto]")] = None,
    interval: Annotated[str | None, Option(metavar="DURATION", help="Between scrapes.  [default: 5s]")] = None,
    http: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics.")] = None,
) -> None:
    """Turn Prometheus endpoints into metric events.

    It recognises vLLM, SGLang, TGI, TensorRT-LLM and llama.cpp. Any other server needs a mapping in the config file.
    Run one scraper.

    \b
    Examples:
      setpoint scrape --kubernetes
      SETPOINT_PROMETHEUS_URL=http://prometheus:9090 setpoint scrape --kubernetes
      setpoint scrape chat/llm=http://gpu-1:8000 chat/llm=http://gpu-2:8000
    """
    from setpoint.actuators import Limits
    from setpoint.cli.probes import open_bus_with_probes
    from setpoint.ingest.run import run_scraper
    from setpoint_adapters.shutdown import stop_on_signal, unless_stopped
    from setpoint_adapters.telemetry.setup import telemetry

    kubernetes = bool(kubernetes or kubeconfig or context)
    wanted = _with_flags(settings.scrape, targets or [], mapping=mapping, interval=interval)
    settings.mappings_for(wanted.mapping)
    settings = replace(settings, scrape=wanted)
    _check_targets(settings, kubernetes)
    if only and not (kubernetes or settings.prometheus.url):
        raise Refused("--only picks among Pods and queries, so it needs --kubernetes or prometheus.url")

    async def run() -> None:
        async with AsyncExitStack() as stack:
            cluster = None
            if kubernetes:
                with needs_extra("kubernetes"):
                    from setpoint_adapters.kubernetes import open_cluster

                cluster = await stack.enter_async_context(open_cluster(kubeconfig, context))
            bus = await stack.enter_async_context(open_bus_with_probes(settings, http))
            allows = Limits(owners=tuple(only or ["*"])).allows
            await run_scraper(settings, bus, cluster, allows)

    with telemetry("setpoint-scrape"), stop_on_signal() as stop:
        await unless_stopped(run(), stop)


def _with_flags(configured: ScrapeSettings, targets: list[str], **flags: str | None) -> ScrapeSettings:
    given = {name: value for name, value in flags.items() if value is not None}
    parsed = convert(given, ScrapeSettings)
    changes = {name: getattr(parsed, name) for name in given}
    changes["targets"] = (*configured.targets, *map(_target, targets))
    return ScrapeSettings(**asdict(configured) | changes)


def _target(written: str) -> Target:
    name, _, url = written.partition("=")
    app, _, deployment = name.partition("/")
    if not (app and deployment and url):
        raise Refused(f"expected APP/DEPLOYMENT=URL, such as chat/llm=http://gpu-1:8000, got {shown(written)}")
    return convert({"app": app, "deployment": deployment, "urls": [url if "://" in url else f"http://{url}"]}, Target)


def _check_targets(settings: Settings, kubernetes: bool) -> None:
    if kubernetes:
        return
    if not settings.scrape.targets and not settings.prometheus.url:
        raise Refused("there is nothing to scrape: give APP/DEPLOYMENT=URL or --kubernetes, or set prometheus.url")
    for target in settings.scrape.targets:
        if not target.urls:
            raise Refused(f"the target {target.app}/{target.deployment} has no urls, so it needs --kubernetes")
