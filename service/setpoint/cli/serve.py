"""`setpoint serve`."""

from functools import partial
from typing import Annotated

from typer import Option

from setpoint.cli.connection import connects
from setpoint.cli.replay import PolicyOptions
from setpoint_adapters.settings import Settings


@connects
async def serve(
    settings: Settings,
    http: Annotated[
        str, Option(metavar="HOST:PORT", envvar="SETPOINT_HTTP", help="For the dashboard, the probes and /metrics.")
    ] = "127.0.0.1:8080",
    policy: PolicyOptions = None,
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
    from setpoint.web import mount_console, warn_if_unguarded
    from setpoint.worker.process import Process
    from setpoint_adapters.clock import SystemClock
    from setpoint_adapters.telemetry.setup import telemetry
    from setpoint_adapters.wiring import open_store

    with telemetry("setpoint-worker"):
        warn_if_unguarded(http, settings.http_token)
        process = Process(settings, load_policies(policy or []), partial(translate_topics, settings))
        async with open_store(settings) as store:  # Connections of its own, so that viewers cannot hold up a commit.
            await process.run(http, lambda app: mount_console(app, store, SystemClock(), settings.http_token))
