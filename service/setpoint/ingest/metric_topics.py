"""Reads a foreign topic of metrics, and publishes `metric` events.

One source's samples may be on any partition, so one worker reads them all: the one that its group gives partition 0.
That worker starts at the end, because an old sample would pass for a fresh one.
"""

import asyncio
from collections.abc import Collection, Sequence
from functools import partial

import structlog

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint.ingest.records import RecordCounter, group_of, offsets_of, process_each
from setpoint.ingest.specs import Specs
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.assembler import Assembler
from setpoint_adapters.metric_formats.built_in import find_mapping
from setpoint_adapters.metric_formats.formats import read_samples
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.settings import Route
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_schemas import Refused
from setpoint_schemas.ports import Consumer, Reader

POLL_S = 0.25
MAX_LAG_S = 15.0
UNMATCHED_S = 120.0  # Twice the minute that OpenTelemetry's SDKs leave between exports.

logger = structlog.get_logger()


class MetricTopic:
    """The reader of one topic. Its `routes` share one format."""

    def __init__(self, bus: Bus, specs: Specs, routes: Sequence[Route], mappings: dict[str, MetricMapping]) -> None:
        self._bus = bus
        self._specs = specs
        self._topic = routes[0].topic
        self._format = routes[0].format
        self._counter = RecordCounter(bus, self._topic)
        self._routes = [(route, find_mapping(route.mapping, mappings)) for route in routes]
        self._names = frozenset(name for _, mapping in self._routes for name in mapping.names)
        self._assemblers: list[Assembler] = []
        self._is_leader = False
        self._leader_since = 0.0
        self._rebalancing = False
        self._incomplete = ThrottledLog("a source's report is incomplete", topic=self._topic)
        self._unknown = ThrottledLog("a route names what no spec does", topic=self._topic)
        self._unmatched = [ThrottledLog("a route finds nothing", topic=self._topic) for _ in routes]

    async def revoked(self) -> None:
        self._rebalancing = True

    def assigned(self, partitions: Collection[int]) -> None:
        self._is_leader, self._rebalancing = 0 in partitions, False

    async def run(self) -> None:
        """Runs until cancelled, or until the log fails."""
        await offsets_of(self._bus, self._topic)
        self._is_leader = False
        async with self._bus.log.join(self._topic, group_of(self._bus, self._topic), self) as membership:
            while True:
                self._assemblers = [Assembler(route, mapping) for route, mapping in self._routes]
                while not self._is_leader:
                    await membership.poll(POLL_S)
                self._leader_since = self._bus.clock.now()
                while self._is_leader:
                    await self._read_from_end(membership)

    async def _read_from_end(self, membership: Consumer) -> None:
        """Reads until this worker falls behind, the topic gains partitions, or another worker becomes the leader."""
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
        while self._is_leader and clock.monotonic() < until:
            if records := [record for batch in (await reader.poll(POLL_S)).values() for record in batch]:
                # In a thread, so that a vast record cannot hold up the worker's heartbeats and ticks.
                failures = await asyncio.to_thread(process_each, records, partial(self._add_samples, clock.now()))
                await self._counter.add(len(records), failures)
                self._check_routes(clock.now())
            if clock.monotonic() >= report_at:
                report_at = clock.monotonic() + POLL_S
                await membership.poll(0)  # Its partitions stay paused. This only keeps its place in the group.
                if self._is_leader and not self._rebalancing:
                    await self._report(clock.now())
        return self._is_leader

    def _add_samples(self, now: float, data: bytes) -> None:
        """Adds a record's samples. The good ones count even if the record is rejected for a bad one."""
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
        """Warns of a route that no record has matched: its mapping or its `match` is wrong."""
        for assembler, log, (route, mapping) in zip(self._assemblers, self._unmatched, self._routes, strict=True):
            if assembler.has_sources:
                log.clear()
            elif now - self._leader_since > UNMATCHED_S:
                labels = f" with the labels {route.match}" if route.match else ""
                log.report(f"no record has held any of {', '.join(sorted(mapping.names))}{labels}", now)

    async def _report(self, now: float) -> None:
        def incomplete(origin: Origin, error: Refused) -> None:
            self._incomplete.report(f"{origin.app}/{origin.deployment} from {origin.source}: {error}", now)

        reports = [
            report for each in self._assemblers for report in each.reports(now, self._specs.latency_limits, incomplete)
        ]
        if unknown := next((each for each in reports if not self._specs.deployment(each.app, each.deployment)), None):
            self._unknown.update(self._specs.why_unknown(unknown.app, unknown.deployment), now)
        await self._bus.publish(reports)

    async def _ends(self) -> dict[int, int]:
        return {partition: held.stop for partition, held in (await offsets_of(self._bus, self._topic)).items()}
