"""`setpoint pin` and `setpoint unpin`."""

import time
from typing import Annotated

from typer import Argument, Option

from setpoint.cli.connection import connects
from setpoint.cli.flags import argument
from setpoint.cli.submit import DEFAULT_TIMEOUT, Target, Timeout, app_and_deployment, submit_and_report
from setpoint_adapters.settings import Settings
from setpoint_schemas.events import Pin
from setpoint_schemas.times import format_time
from setpoint_schemas.values import Count, Period


@connects
async def pin(
    settings: Settings,
    target: Target,
    replicas: Annotated[str, Argument(metavar="N", help="How many replicas.")],
    lasting: Annotated[str | None, Option("--for", metavar="DURATION", help="Lift the pin after this long.")] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Hold a deployment at a count, over its bounds, its schedules and later applies.

    Example: setpoint pin chat/llm 12 --for 4h
    """
    (app, deployment), count, now = app_and_deployment(target), argument("N", replicas, Count), time.time()
    until = None if lasting is None else now + argument("--for", lasting, Period)
    event = Pin(ts=now, app=app, deployment=deployment, replicas=count, until=until)
    end = f"`setpoint unpin {target}`" if until is None else format_time(until)
    await submit_and_report(settings, {target: event}, timeout, lambda _: f"pinned at {count} until {end}")


@connects
async def unpin(settings: Settings, target: Target, timeout: Timeout = DEFAULT_TIMEOUT) -> None:
    """Hand a pinned deployment back to its policy.

    Example: setpoint unpin chat/llm
    """
    app, deployment = app_and_deployment(target)
    event = Pin(ts=time.time(), app=app, deployment=deployment, replicas=None)
    await submit_and_report(settings, {target: event}, timeout, lambda _: "unpinned")
