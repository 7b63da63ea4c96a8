"""The start of a command that runs beside the workers and has no probes of its own."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from setpoint_adapters.bus import Bus
from setpoint_adapters.settings import Settings
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_adapters.wiring import open_bus


@asynccontextmanager
async def open_bus_with_probes(settings: Settings, http: str | None) -> AsyncIterator[Bus]:
    """Waits for Kafka. The probes at `http` answer meanwhile, and say that the process is not ready."""
    waiting = ["waiting for Kafka"]
    async with AsyncExitStack() as stack:
        if http:
            await stack.enter_async_context(listening(health_app(ready=lambda: waiting), http))
        bus = await stack.enter_async_context(open_bus(settings, wait=True))
        waiting.clear()
        yield bus
