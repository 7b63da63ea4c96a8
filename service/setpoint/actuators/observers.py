"""Reports what runs: an `Observer` for each deployment and pool that this actuator serves, and their manager."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import aclosing, suppress

import structlog
from msgspec.structs import replace

from setpoint.actuators import instruments
from setpoint.actuators.executor import Executor, describe
from setpoint.actuators.watched import PoolMembers, name_of, owner_fields, watched_in
from setpoint_adapters.bus import Bus
from setpoint_schemas import encode
from setpoint_schemas.commands import ReplicaStop
from setpoint_schemas.events import ConfigObserved, Event, Inventory, ObserveResult, ReplicaStatus
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import Observation, Platform, Watched, WatchedDeployment
from setpoint_schemas.topics import partition_of

logger = structlog.get_logger()

REPORT_EVERY_S = 10.0
_OBSERVE_TIMEOUT_S = 20.0
_DEBOUNCE_S = 0.25
_IDS_PER_PAGE = 2000


class Observer:
    """Reports on one deployment or pool: everything at intervals, and what changed at once."""

    def __init__(self, watched: Watched, platform: Platform, bus: Bus, *, dry_run: bool) -> None:
        self.watched = watched
        self.lock = asyncio.Lock()
        self._platform = platform
        self._bus = bus
        self._dry_run = dry_run
        self._logger = logger.bind(target=name_of(watched))
        self._changed = asyncio.Event()
        self._reported: set[bytes] = set()
        self._full_report_due = 0.0
        self._error: str | None = None
        self._reported_success = False  # An earlier actuator may have reported a failure.
        self._drain_warning: str | None = None

    def notify(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        clock = self._bus.clock
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            while True:
                self._changed.clear()
                await self._observe()
                await clock.sleep(_DEBOUNCE_S)
                with suppress(TimeoutError):
                    async with clock.timeout(self._full_report_due - clock.monotonic()):
                        await self._changed.wait()

    async def _watch(self) -> None:
        while True:
            try:
                await self._platform.watch(self.watched, self.notify)
            except Exception as error:  # Polling goes on, and says what is wrong.
                self._logger.debug("cannot watch", cause=describe(error))
            await self._bus.clock.sleep(REPORT_EVERY_S)

    async def _observe(self) -> None:
        clock = self._bus.clock
        if everything := clock.monotonic() >= self._full_report_due:
            self._full_report_due = clock.monotonic() + REPORT_EVERY_S
        try:
            async with self.lock, clock.timeout(_OBSERVE_TIMEOUT_S):
                now = clock.now()
                seen = await self._platform.observe(self.watched, now)
                await self._stop_failed(await self._report(seen, now, everything))
            problem = seen.error
            if seen.drain_warning != self._drain_warning or (seen.drain_warning and everything):
                self._drain_warning, self._reported_success = seen.drain_warning, False
        except Exception as error:  # Nothing is said of what runs, and the core knows what to do about that.
            self._reported.clear()
            problem = describe(error)
        await self._report_outcome(problem)

    async def _report_outcome(self, problem: str | None) -> None:
        instruments.observations.add(1, {"outcome": "failed" if problem else "reported"})
        if problem and problem != self._error:
            self._logger.warning("cannot report", cause=problem)
        elif self._error and not problem:
            self._logger.info("reporting again")
        self._error = problem
        if problem or not self._reported_success:
            self._reported_success = False
            with suppress(Unreachable):
                now, owner = self._bus.clock.now(), owner_fields(self.watched)
                result = ObserveResult(ts=now, error=problem, drain_warning=self._drain_warning, **owner)
                await self._bus.publish([result])
                self._reported_success = not problem

    async def _report(self, seen: Observation, now: float, everything: bool) -> Sequence[Event]:
        facts = {encode(replace(report, ts=0.0)): report for report in seen.reports}
        # An update that changed nothing still has to be followed by an observation.
        changes = [
            report
            for fact, report in facts.items()
            if everything or fact not in self._reported or isinstance(report, ConfigObserved)
        ]
        # Inventories go only at intervals, because what is missing from two in a row is taken to be gone.
        pages = _pages(self.watched, seen.inventory, now) if everything and seen.inventory is not None else []
        if changes or pages:
            await self._bus.publish([*changes, *pages])
        self._reported = set(facts)
        return changes

    async def _stop_failed(self, reported: Sequence[Event]) -> None:
        """Stops failed replicas. The core is done with them, but what is left of one may still hold GPUs."""
        if self._dry_run or not isinstance(self.watched, WatchedDeployment) or self.watched.shadow:
            return
        for report in reported:
            if isinstance(report, ReplicaStatus) and report.status == "failed":
                try:
                    await self._platform.carry_out(_stop(self.watched, report), self._bus.clock.now())
                except Exception as error:  # It will be reported, and so tried, again.
                    self._logger.warning(
                        "cannot remove a failed replica", replica=report.replica, cause=describe(error)
                    )


class ObserverManager:
    """Keeps an `Observer` running for each served deployment and pool whose partition this actuator holds."""

    def __init__(self, bus: Bus, executor: Executor) -> None:
        self._bus = bus
        self._executor = executor
        self._tasks = asyncio.TaskGroup()
        self._partitions: Collection[int] = ()
        self._watched: dict[str, dict[str, Watched]] = {}
        self._members = PoolMembers()
        self._running: dict[str, dict[str, tuple[Observer, asyncio.Task[None]]]] = {}

    async def run(self) -> None:
        try:
            async with self._tasks, aclosing(self._bus.follow_specs()) as specs:
                async for accepted in specs:
                    self._record_spec(accepted.owner, watched_in(accepted))
                    for pool in self._members.record(accepted) & self._watched.keys():
                        self._reconcile(pool)
        finally:
            self._watched.clear()

    def assign(self, partitions: Collection[int]) -> None:
        """Observes only the owners of these partitions."""
        self._partitions = partitions
        for owner in list(self._watched):
            self._reconcile(owner)

    def get(self, owner: str, name: str) -> Observer | None:
        running = self._running.get(owner, {})
        return running[name][0] if name in running else None

    def _record_spec(self, owner: str, described: list[Watched]) -> None:
        served = self._watched[owner] = {name_of(each): each for each in described if self._executor.serves(each)}
        if others := [name for name in map(name_of, described) if name not in served]:
            logger.info("left to other actuators", targets=others)
        self._executor.conflicts.record(owner, served.values())
        self._reconcile(owner)

    def _reconcile(self, owner: str) -> None:
        held = partition_of(owner, self._bus.partitions) in self._partitions
        wanted = {name: self._members.added_to(each) for name, each in self._watched[owner].items() if held}
        running = self._running.setdefault(owner, {})
        for name, (observer, task) in list(running.items()):
            if observer.watched != wanted.get(name):
                task.cancel()
                del running[name]
        for name in sorted(wanted.keys() - running.keys()):
            observer = Observer(wanted[name], self._executor.platform, self._bus, dry_run=self._executor.dry_run)
            running[name] = observer, self._tasks.create_task(observer.run())
        if not self._watched[owner]:
            del self._watched[owner], self._running[owner]


def _stop(watched: WatchedDeployment, failed: ReplicaStatus) -> ReplicaStop:
    return ReplicaStop(
        ts=failed.ts,
        id=f"clear-{failed.replica}",
        seq=0,
        expires=failed.ts + _OBSERVE_TIMEOUT_S,
        reason="failed",
        app=watched.app,
        deployment=watched.deployment,
        workload=watched.workload,
        replica=failed.replica,
        ordinal=failed.ordinal or 0,
    )


def _pages(watched: Watched, ids: Sequence[str], now: float) -> list[Inventory]:
    empty = Inventory(ts=now, ids=[], **owner_fields(watched))
    pages = [list(ids[start : start + _IDS_PER_PAGE]) for start in range(0, len(ids) or 1, _IDS_PER_PAGE)]
    return [replace(empty, ids=page, page=number, pages=len(pages)) for number, page in enumerate(pages)]
