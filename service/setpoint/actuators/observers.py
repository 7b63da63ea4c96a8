"""Keeps a reporter running for each deployment and pool that is this actuator's to watch."""

import asyncio
from collections.abc import Collection
from contextlib import aclosing

import structlog

from setpoint.actuators.executor import Executor
from setpoint.actuators.observer import Observer
from setpoint.actuators.watched import name_of, watched_in
from setpoint_adapters.bus import Bus
from setpoint_schemas.ports.platform import Watched
from setpoint_schemas.topics import partition_of

logger = structlog.get_logger()


class ObserverManager:
    def __init__(self, bus: Bus, executor: Executor) -> None:
        self._bus = bus
        self._executor = executor
        self._tasks = asyncio.TaskGroup()
        self._partitions: Collection[int] = ()
        self._watched: dict[str, dict[str, Watched]] = {}
        self._running: dict[str, dict[str, tuple[Observer, asyncio.Task[None]]]] = {}

    async def run(self) -> None:
        try:
            async with self._tasks, aclosing(self._bus.follow_specs()) as specs:
                async for accepted in specs:
                    self._take(accepted.owner, watched_in(accepted))
        finally:
            self._watched.clear()

    def hold(self, partitions: Collection[int]) -> None:
        """Watch only the owners of these partitions."""
        self._partitions = partitions
        for owner in list(self._watched):
            self._align(owner)

    def reporter(self, owner: str, name: str) -> Observer | None:
        running = self._running.get(owner, {})
        return running[name][0] if name in running else None

    def _take(self, owner: str, described: list[Watched]) -> None:
        served = self._watched[owner] = {name_of(each): each for each in described if self._executor.serves(each)}
        if others := [name for name in map(name_of, described) if name not in served]:
            logger.info("left to other actuators", targets=others)
        self._executor.rivals.note(owner, served.values())
        self._align(owner)

    def _align(self, owner: str) -> None:
        wanted = self._watched[owner] if partition_of(owner, self._bus.partitions) in self._partitions else {}
        running = self._running.setdefault(owner, {})
        for name, (reporter, task) in list(running.items()):
            if reporter.watched != wanted.get(name):
                task.cancel()
                del running[name]
        for name in sorted(wanted.keys() - running.keys()):
            reporter = Observer(wanted[name], self._executor.platform, self._bus, dry_run=self._executor.dry_run)
            running[name] = reporter, self._tasks.create_task(reporter.run())
        if not self._watched[owner]:
            del self._watched[owner], self._running[owner]
