"""Reads a foreign topic of metrics, and publishes `metric` events.

One source's samples may be on any partition, so one worker reads them all: the one that its group gives partition 0.
It starts at the end, because an old sample would pass for a fresh one.
"""

import asyncio
from collections.abc import Collection, Sequence
from functools import partial

import structlog

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint.ingest.records import Tally, group_of, offsets_of, take_each
from setpoint.ingest.specs import Specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.assembler import Assembler
from setpoint_adapters.metric_formats.formats import read_samples
from setpoint_adapters.metric_formats.mapping import Mapping, find_mapping
from setpoint_adapters.metric_formats.settings import Route
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_schemas import Refused
from setpoint_schemas.ports import Consumer, Reader

POLL_S = 0.25
MAX_LAG_S = 15.0
FRUITLESS_S = 120.0  # Twice the minute that OpenTelemetry's SDKs leave between exports.

logger = structlog.get_logger()


class MetricTopic:
    """`routes` share one topic and one format."""

    def __init__(self, bus: Bus, specs: Specs, routes: Sequence[Route], mappings: dict[str, Mapping]) -> None:
        self._bus = bus
        self._specs = specs
        self._topic = routes[0].topic
        self._format = routes[0].format
        self._tally = Tally(bus, self._topic)
        self._routes = [(route, find_mapping(route.mapping, mappings)) for route in routes]
        self._names = frozenset(name for _, mapping in self._routes for name in mapping.names)
        self._assemblers: list[Assembler] = []
        self._chosen = False
        self._chosen_at = 0.0
        self._rebalancing = False
        self._incomplete = ThrottledLog("a source's report is incomplete", topic=self._topic)
        self._unknown = ThrottledLog("a route names what no spec does", topic=self._topic)
        self._fruitless = [ThrottledLog("a route finds nothing", topic=self._topic) for _ in routes]

    async def revoked(self) -> None:
        self._rebalancing = True

    def assigned(self, partitions: Collection[int]) -> None:
        self._chosen, self._rebalancing = 0 in partitions, False

    async def run(self) -> None:
        """Until cancelled, or the log fails."""
        await offsets_of(self._bus, self._topic)
        self._chosen = False
        async with self._bus.log.join(self._topic, group_of(self._bus, self._topic), self) as membership:
            while True:
                self._assemblers = [Assembler(route, mapping) for route, mapping in self._routes]
                while not self._chosen:
                    await membership.poll(POLL_S)
                self._chosen_at = self._bus.clock.now()
                while self._chosen:
                    await self._read_from_end(membership)

    async def _read_from_end(self, membership: Consumer) -> None:
        """Until it has fallen behind, the topic has gained partitions, or another worker is chosen."""
        bus = self._bus
        ends = await self._ends()
        async with bus.log.read(self._topic, ends) as reader:
            logger.info("reading a foreign topic", topic=self._topic, partitions=len(ends))
            while await self._read_for(MAX_LAG_S, reader, membership):
                if any([await reader.position(partition) < end for partition, end in ends.items()]):
                    logger.warning("fell behind, and skips to the newest samples", topic=self._topic)
                    return
                before, ends = ends, await self._ends()
                if ends.keys() != before.keys():
                    return

    async def _read_for(self, seconds: float, reader: Reader, membership: Consumer) -> bool:
        clock = self._bus.clock
        until, report_at = clock.monotonic() + seconds, 0.0
        while self._chosen and clock.monotonic() < until:
            if records := [record for batch in (await reader.poll(POLL_S)).values() for record in batch]:
                # In a thread, so that a vast record cannot hold up the worker's heartbeats and ticks.
                failures = await asyncio.to_thread(take_each, records, partial(self._take, clock.now()))
                await self._tally.add(len(records), failures)
                self._check_routes(clock.now())
            if clock.monotonic() >= report_at:
                report_at = clock.monotonic() + POLL_S
                await membership.poll(0)  # Its partitions stay paused. This only keeps its place in the group.
                if self._chosen and not self._rebalancing:
                    await self._report(clock.now())
        return self._chosen

    def _take(self, now: float, data: bytes) -> None:
        """A record's good samples count even if it is rejected for a bad one."""
        first: Refused | None = None
        for sample in read_samples(self._format, data, self._names):
            for assembler in self._assemblers:
                try:
                    assembler.add(sample, now)
                except Refused as error:
                    first = first or error
        if first:
            raise first

    def _check_routes(self, now: float) -> None:
        """Records have just come. A route that never takes one has a wrong mapping or a wrong `match`."""
        for assembler, trouble, (route, mapping) in zip(self._assemblers, self._fruitless, self._routes, strict=True):
            if assembler.has_sources:
                trouble.over()
            elif now - self._chosen_at > FRUITLESS_S:
                labels = f" with the labels {route.match}" if route.match else ""
                trouble.report(f"no record has held any of {', '.join(sorted(mapping.names))}{labels}", now)

    async def _report(self, now: float) -> None:
        def incomplete(origin: Origin, error: Refused) -> None:
            self._incomplete.report(f"{origin.app}/{origin.deployment} from {origin.source}: {error}", now)

        reports = [
            report for each in self._assemblers for report in each.reports(now, self._specs.max_wait, incomplete)
        ]
        if stray := next((each for each in reports if not self._specs.deployment(each.app, each.deployment)), None):
            self._unknown.note(self._specs.why_unknown(stray.app, stray.deployment), now)
        await self._bus.publish(reports)

    async def _ends(self) -> dict[int, int]:
        return {partition: held.stop for partition, held in (await offsets_of(self._bus, self._topic)).items()}
