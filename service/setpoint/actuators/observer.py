"""Looks at one deployment or pool: all of it at intervals, and what changed at once."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import structlog
from msgspec.structs import replace

from setpoint.actuators import instruments
from setpoint.actuators.executor import describe
from setpoint.actuators.watched import name_of, owner_fields
from setpoint_adapters.bus import Bus
from setpoint_schemas import encode
from setpoint_schemas.commands import ReplicaStop
from setpoint_schemas.events import ConfigObserved, Event, Inventory, ObserveResult, ReplicaStatus
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import Observation, Platform, Watched, WatchedDeployment

logger = structlog.get_logger()

REPORT_EVERY_S = 10.0
_LOOK_TIMEOUT_S = 20.0
_SETTLE_S = 0.25
_IDS_PER_PAGE = 2000


class Observer:
    def __init__(self, watched: Watched, platform: Platform, bus: Bus, *, dry_run: bool) -> None:
        self.watched = watched
        self.looking = asyncio.Lock()
        self._platform = platform
        self._bus = bus
        self._dry_run = dry_run
        self._logger = logger.bind(target=name_of(watched))
        self._changed = asyncio.Event()
        self._reported: set[bytes] = set()
        self._all_due = 0.0
        self._trouble: str | None = None
        self._said_all_is_well = False  # An earlier actuator may have left word of a failure.

    def poke(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        clock = self._bus.clock
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            while True:
                self._changed.clear()
                await self._look()
                await clock.sleep(_SETTLE_S)
                with suppress(TimeoutError):
                    async with clock.timeout(self._all_due - clock.monotonic()):
                        await self._changed.wait()

    async def _watch(self) -> None:
        while True:
            try:
                await self._platform.watch(self.watched, self.poke)
            except Exception as error:  # Polling goes on, and says what is wrong.
                self._logger.debug("cannot watch", cause=describe(error))
            await self._bus.clock.sleep(REPORT_EVERY_S)

    async def _look(self) -> None:
        clock = self._bus.clock
        if everything := clock.monotonic() >= self._all_due:
            self._all_due = clock.monotonic() + REPORT_EVERY_S
        try:
            async with self.looking, clock.timeout(_LOOK_TIMEOUT_S):
                now = clock.now()
                seen = await self._platform.observe(self.watched, now)
                await self._clear_away(await self._report(seen, now, everything))
            trouble = seen.trouble
        except Exception as error:  # Nothing is said of what runs, and the core knows what to do about that.
            self._reported.clear()
            trouble = describe(error)
        await self._conclude(trouble)

    async def _conclude(self, trouble: str | None) -> None:
        instruments.observations.add(1, {"outcome": "failed" if trouble else "reported"})
        if trouble and trouble != self._trouble:
            self._logger.warning("cannot report", cause=trouble)
        elif self._trouble and not trouble:
            self._logger.info("reporting again")
        self._trouble = trouble
        if trouble or not self._said_all_is_well:
            self._said_all_is_well = False
            with suppress(Unreachable):
                result = ObserveResult(ts=self._bus.clock.now(), error=trouble, **owner_fields(self.watched))
                await self._bus.publish([result])
                self._said_all_is_well = not trouble

    async def _report(self, seen: Observation, now: float, everything: bool) -> Sequence[Event]:
        facts = {encode(replace(report, ts=0.0)): report for report in seen.reports}
        # An update that changed nothing still has to be followed by an observation.
        news = [
            report
            for fact, report in facts.items()
            if everything or fact not in self._reported or isinstance(report, ConfigObserved)
        ]
        # Inventories keep their distance: one that is missing from two in a row is taken to be gone.
        pages = _pages(self.watched, seen.inventory, now) if everything and seen.inventory is not None else []
        if news or pages:
            await self._bus.publish([*news, *pages])
        self._reported = set(facts)
        return news

    async def _clear_away(self, reported: Sequence[Event]) -> None:
        """The core is done with a replica once it has failed, but what is left of it may still hold GPUs."""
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


def _stop(watched: WatchedDeployment, failed: ReplicaStatus) -> ReplicaStop:
    return ReplicaStop(
        ts=failed.ts,
        id=f"clear-{failed.replica}",
        seq=0,
        expires=failed.ts + _LOOK_TIMEOUT_S,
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
