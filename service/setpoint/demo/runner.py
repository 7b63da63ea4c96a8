"""Runs the script, and shows it on a terminal or in a pipe, and on the dashboard."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from rich.console import Console
from rich.live import Live

from setpoint.demo.script import Line, Script
from setpoint.demo.specs import APP, DEPLOYMENT
from setpoint.demo.system import System, open_system
from setpoint.demo.view import View, elapsed
from setpoint.web import mount_console
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.secret import Secret
from setpoint_adapters.shutdown import stop_on_signal, unless_stopped
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_schemas import Refused

DEFAULT_ADDRESS = "127.0.0.1:8080"
FRAME_S = 0.2


async def run_demo(
    *, duration_s: float | None, speed: float, seed: int, address: str | None, token: Secret | None = None
) -> None:
    console = Console()
    on_terminal = console.is_terminal and not console.is_dumb_terminal and console.encoding.startswith("utf")
    lines: list[Line] = []
    with stop_on_signal() as stop:
        async with open_system(LoopClock(speed), seed) as system, AsyncExitStack() as stack:
            url = f"{await _serve_dashboard(system, address, token, stack)}/#/{APP}/{DEPLOYMENT}"
            if on_terminal:
                stack.callback(_print_all, lines)
                view = View(system, lines, url, speed)
                live = stack.enter_context(Live(view, console=console, screen=True, auto_refresh=False))
                stack.callback(asyncio.create_task(_draw(live)).cancel)
            else:
                print(f"Setpoint on a simulated cloud, at {speed:g}x speed. Dashboard: {url}", flush=True)
            listener: Callable[[Line], None] = lines.append if on_terminal else _print
            with suppress(TimeoutError):
                async with asyncio.timeout(duration_s):
                    await unless_stopped(
                        _run_script(Script(system, listener), on_terminal or duration_s is not None), stop
                    )


async def _run_script(script: Script, keep_running: bool) -> None:
    await script.run()
    if keep_running:
        await script.keep_running()


async def _serve_dashboard(system: System, address: str | None, token: Secret | None, stack: AsyncExitStack) -> str:
    async def listen(at: str) -> str:
        app = health_app()
        mount_console(app, system.store, system.clock, token)
        return await stack.enter_async_context(listening(app, at))

    if address:
        return await listen(address)
    try:
        return await listen(DEFAULT_ADDRESS)
    except Refused:
        return await listen("127.0.0.1:0")


async def _draw(live: Live) -> None:
    while True:
        live.refresh()
        await asyncio.sleep(FRAME_S)


def _print_all(lines: list[Line]) -> None:
    for line in lines:
        _print(line)


def _print(line: Line) -> None:
    text = f"\n{line.text}" if line.kind == "title" else f"{elapsed(line.at_s):>7}  {line.kind:8}  {line.text}"
    print(text, flush=True)
