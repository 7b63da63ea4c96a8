"""A worker as a process of its own: on real servers, with probes, until it is told to stop."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog
from aiohttp.web import Application

from setpoint.runtime.policy_runner import Policies
from setpoint.worker.gc_tuning import collect_in_steps
from setpoint.worker.telemetry import gauges
from setpoint.worker.worker import Worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.redis import RedisStore
from setpoint_adapters.retry import retry_forever
from setpoint_adapters.settings import Settings
from setpoint_adapters.shutdown import stop_on_signal, unless_stopped
from setpoint_adapters.sqlite import SqliteStore
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_adapters.wiring import open_bus, open_store
from setpoint_schemas.ports import Store

SWITCH_INTERVAL_S = 0.0002  # The loop waits this long after each system call while a scrape or a policy runs.

BackgroundTask = Callable[[Bus, Store], Coroutine[Any, Any, None]]  # Runs beside the worker, until cancelled.

logger = structlog.get_logger()


class Process:
    def __init__(self, settings: Settings, policies: Policies, background: BackgroundTask) -> None:
        self._settings = settings
        self._policies = policies
        self._background = background
        self._worker: Worker | None = None
        self._awaited = [f"Kafka at {settings.kafka}", f"Redis at {settings.redis_address}"]

    async def run(self, address: str, extend: Callable[[Application], None]) -> None:
        """Serves until SIGTERM or Ctrl-C. `extend` adds routes beside the probes."""
        extend(app := health_app(self._why_not_alive, self._why_not_ready))
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        with stop_on_signal() as stop:
            async with listening(app, address), AsyncExitStack() as servers:
                if worker := await unless_stopped(self._connect(servers), stop):
                    self._worker = worker
                    gauges.watch(worker)
                    await worker.run(stop)
        logger.info("stopped")

    async def _connect(self, servers: AsyncExitStack) -> Worker:
        """Connects to Kafka and Redis at once, so that the probe names each server that is down."""
        store = await servers.enter_async_context(open_store(self._settings))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._check(store))
            bus = await servers.enter_async_context(open_bus(self._settings, wait=True))
            del self._awaited[0]
        if not bus.keyring:
            logger.warning("no signing key is set: whoever may write to the events topic may also apply specs")
        for task in map(asyncio.create_task, (self._background(bus, store), collect_in_steps())):
            servers.push_async_callback(asyncio.wait, [task])
            servers.callback(task.cancel)
        return Worker(bus, store, self._policies)

    async def _check(self, store: RedisStore | SqliteStore) -> None:
        for finding in await retry_forever(store.findings, SystemClock()):
            if finding.level != "ok":
                logger.warning(finding.text, subject=finding.subject, remedy=finding.remedy)
        del self._awaited[-1]

    def _why_not_alive(self) -> list[str]:
        return self._worker.why_not_alive() if self._worker else []

    def _why_not_ready(self) -> list[str]:
        return self._worker.why_not_ready() if self._worker else [f"waiting for {' and '.join(self._awaited)}"]
