"""`setpoint serve`."""

from typing import Annotated

from typer import Option

from setpoint.cli.connection import connects, require_servers
from setpoint.cli.replay import PolicyOptions
from setpoint_adapters.settings import Settings

DEFAULT_HTTP = "127.0.0.1:8080"
DashboardAddress = Annotated[
    str, Option(metavar="HOST:PORT", envvar="SETPOINT_HTTP", help="For the dashboard, the probes and /metrics.")
]


@connects
async def serve(
    settings: Settings,
    http: DashboardAddress = DEFAULT_HTTP,
    policy: PolicyOptions = None,
    http_events: Annotated[bool, Option("--http-events", help="Accept metrics at POST /api/events.")] = False,
) -> None:
    """Run a worker: read events, decide, and send commands.

    Run as many as you like, and they share the partitions. A worker creates the topics that are missing, waits for a
    server that is down, and saves its state on SIGTERM or Ctrl-C. Each serves a dashboard of the whole fleet: beyond
    loopback, set SETPOINT_HTTP_TOKEN to guard it.

    \b
    Example:
      setpoint serve --kafka kafka:9092 --redis redis://redis:6379 --http 0.0.0.0:8080
    """
    from setpoint.ingest.topics import translate_topics
    from setpoint.runtime.policy_runner import load_policies
    from setpoint.web import EventsApi, mount_console, warn_if_unguarded
    from setpoint.worker.process import Process
    from setpoint_adapters.bus import Bus
    from setpoint_adapters.clock import SystemClock
    from setpoint_adapters.telemetry.setup import telemetry
    from setpoint_adapters.wiring import open_store
    from setpoint_schemas.ports import Store

    require_servers(settings, "serve")
    events = EventsApi() if http_events else None

    async def beside_worker(bus: Bus, store: Store) -> None:
        if events:
            events.bus = bus
        await translate_topics(settings, bus, store)

    with telemetry("setpoint-worker"):
        warn_if_unguarded(http, settings.http_token, accepts_events=http_events)
        process = Process(settings, load_policies(policy or []), beside_worker)
        async with open_store(settings) as store:  # Connections of its own, so that viewers cannot hold up a commit.
            await process.run(http, lambda app: mount_console(app, store, SystemClock(), settings.http_token, events))
