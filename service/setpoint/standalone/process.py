"""Runs a worker, an actuator and the dashboard side by side, until the process is told to stop."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import structlog

from setpoint.actuators import Actuator
from setpoint.runtime.policy_runner import Policies
from setpoint.standalone.disk import limit_disk_use
from setpoint.web import EventsApi, mount_console, warn_if_unguarded
from setpoint.worker.gc_tuning import collect_in_steps
from setpoint.worker.process import SWITCH_INTERVAL_S
from setpoint.worker.telemetry import gauges
from setpoint.worker.worker import Worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.settings import Settings
from setpoint_adapters.sqlite import Database, exclusively
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_adapters.wiring import open_bus, open_store
from setpoint_schemas.ports import Store

# A service runs beside the worker until it is cancelled. An error that it raises ends the process.
Service = Callable[[], Coroutine[Any, Any, None]]

logger = structlog.get_logger()


class Standalone:
    """The process that holds a state folder's lock."""

    def __init__(self, settings: Settings, folder: Path, bus: Bus, store: Store) -> None:
        self.bus = bus
        self.store = store
        self._settings = settings
        self._folder = folder

    async def run(
        self,
        policies: Policies,
        actuator: Actuator,
        services: Sequence[Service],
        stop: asyncio.Event,
        *,
        http: str,
        http_events: bool,
    ) -> None:
        settings, worker = self._settings, Worker(self.bus, self.store, policies)
        app = health_app(
            lambda: [*worker.why_not_alive(), *actuator.why_not_alive()],
            lambda: list(dict.fromkeys([*worker.why_not_ready(), *actuator.why_not_ready()])),
        )
        mount_console(
            app, self.store, self.bus.clock, settings.http_token, EventsApi(self.bus) if http_events else None
        )
        warn_if_unguarded(http, settings.http_token, accepts_events=http_events)
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        gauges.watch(worker)
        async with listening(app, http), asyncio.TaskGroup() as tasks:
            limiting = limit_disk_use(self._folder, settings.state_max_mb, self.bus, self.store)
            work = [limiting, collect_in_steps(), *(service() for service in services)]
            beside = list(map(tasks.create_task, work))
            stop_worker = asyncio.Event()
            tasks.create_task(worker.run(stop_worker))
            await actuator.run(stop)
            for task in beside:
                task.cancel()
            stop_worker.set()  # The worker stops last, so that its final commit covers what the others have sent.
        logger.info("stopped")


@asynccontextmanager
async def open_standalone(settings: Settings, folder: Path) -> AsyncIterator[Standalone]:
    """Locks the folder, and creates the state if there is none."""
    with exclusively(folder):
        Database.create(folder, settings.prefix)
        async with open_bus(settings) as bus, open_store(settings) as store:
            yield Standalone(settings, folder, bus, store)
