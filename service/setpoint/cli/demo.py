"""`setpoint demo`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from setpoint.cli.flags import argument
from setpoint_schemas.values import Duration


def demo(
    duration: Annotated[
        str | None,
        Option(
            "--duration",
            metavar="DURATION",
            help="Stop after this much real time.  [default: at Ctrl-C; in a pipe, when the story ends]",
        ),
    ] = None,
    speed: Annotated[int, Option(min=1, max=50, metavar="N", help="Simulated seconds in a real one.")] = 8,
    seed: Annotated[int, Option(metavar="N", help="Decides the traffic and the cloud's delays.")] = 0,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The dashboard.  [default: 127.0.0.1:8080, or a free port]")
    ] = None,
) -> None:
    """Watch the whole system at work on a simulated cloud. It needs no server.

    In a few minutes the real worker and actuator meet a surge, a shortage, a rollout, a spot interruption, a crash,
    and longer prompts on a fixed fleet.

    \b
    Example:
      setpoint demo --duration 30s
    """
    import asyncio

    from setpoint.demo.runner import run_demo
    from setpoint_adapters.settings_loader import load_settings
    from setpoint_adapters.telemetry.setup import telemetry

    duration_s = None if duration is None else argument("--duration", duration, Duration)
    token = load_settings(Path(config) if (config := os.environ.get("SETPOINT_CONFIG")) else None).http_token
    with telemetry("setpoint-demo", log_level="error"):
        asyncio.run(run_demo(duration_s=duration_s, speed=speed, seed=seed, address=http, token=token))
