"""A member of the workers' consumer group."""

import asyncio
import secrets
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from functools import partial
from math import inf

import structlog

from setpoint.runtime.policy_runner import Policies, PolicyRunner
from setpoint.worker.dependencies import Dependencies, SpecsReader
from setpoint.worker.partition_runner import PartitionRunner
from setpoint.worker.policy_calls import PolicyCalls
from setpoint.worker.telemetry import instruments
from setpoint.worker.wakeup import Wakeup
from setpoint_adapters.bus import Bus
from setpoint_adapters.retry import retry_forever
from setpoint_adapters.shutdown import unless_stopped
from setpoint_schemas import Refused
from setpoint_schemas.ports import Consumer, Fenced, Lease, OffsetLost, Store, Unreachable

POLL_S = 1.0
CLOSE_S = 8.0
COMMIT_OFFSETS_S = 2.0
REJOIN_AGAIN_S = 2.0
REBALANCE_S = 30.0
STALLED_S = 120.0
REPAIR_SPECS_S = 600.0  # Well within the hour for which compaction spares a record.

logger = structlog.get_logger()


class Worker:
    """Reads the events topic, and keeps a `PartitionRunner` for each partition that the group assigns."""

    def __init__(self, bus: Bus, store: Store, policies: Policies | None = None) -> None:
        self.runners: dict[int, PartitionRunner] = {}
        self._bus = bus
        self._store = store
        self._policies = PolicyCalls(bus, PolicyRunner(policies or {}))
        self._wakeup = Wakeup(bus.clock)
        self._running: dict[PartitionRunner, asyncio.Task[None]] = {}
        self._repairing_specs: asyncio.Task[None] | None = None
        self._consumer: Consumer | None = None
        self._assignment: Collection[int] | None = None
        self._must_rejoin = False
        self._outside_since = -inf  # When the worker left the group. Infinite while it is a member.
        self._error: str | None = None

    def why_not_ready(self) -> list[str]:
        """Returns what keeps the worker from doing its work."""
        errors = [self._error]
        if self._bus.clock.monotonic() > self._outside_since + REBALANCE_S:
            errors.append(f"it is waiting to join the group {self._bus.topics.workers}")
        errors += [problem for runner in list(self.runners.values()) for problem in runner.problems]
        return list(dict.fromkeys(filter(None, errors)))

    def why_not_alive(self) -> list[str]:
        """Returns the problems that a restart might mend."""
        stalled = [each for each in self.runners.values() if each.stalled_s > STALLED_S]
        return [f"partition {each.number} has read none of its ticks for {each.stalled_s:.0f} s" for each in stalled]

    async def run(self, stop: asyncio.Event) -> None:
        """Runs until `stop` is set, then saves all state, so that the next worker has nothing to read again."""
        async with AsyncExitStack() as stack:
            join = partial(self._bus.log.join, self._bus.topics.events, self._bus.topics.workers, self)
            joining = retry_forever(lambda: stack.enter_async_context(join()), self._bus.clock, self._report)
            if (consumer := await unless_stopped(joining, stop)) is None:
                return
            self._consumer = consumer
            async with asyncio.TaskGroup() as tasks:
                loops = self._read(consumer), self._follow_assignments(consumer, tasks), self._commit_offsets_often()
                started = [tasks.create_task(loop) for loop in (*loops, self._policies.run())]
                await stop.wait()
                for task in started:
                    task.cancel()
                await self._save_and_stop()

    def assigned(self, partitions: Collection[int]) -> None:
        """Resumes the partitions that stay, with their state in memory. New ones are started outside this callback."""
        self._assignment, self._must_rejoin, self._outside_since = partitions, False, inf
        for runner in list(self.runners.values()):
            if runner.number in partitions:
                runner.resume()
            else:
                self._drop(runner)
        self._wakeup.notify()

    async def revoked(self) -> None:
        """Keeps the live partitions, since most come back. One that is still loading might fence its next holder."""
        self._assignment, self._must_rejoin = None, False
        self._outside_since = min(self._outside_since, self._bus.clock.monotonic())
        for runner in list(self.runners.values()):
            if not runner.suspend():
                self._drop(runner)
        if self._repairing_specs:
            self._repairing_specs.cancel()

    def _drop(self, runner: PartitionRunner) -> None:
        del self.runners[runner.number]
        self._running.pop(runner).cancel()

    async def _save_and_stop(self) -> None:
        runners = list(self.runners.values())
        try:
            with suppress(TimeoutError):
                async with self._bus.clock.timeout(CLOSE_S):
                    if saving := [self._running[runner] for runner in runners if runner.close()]:
                        await asyncio.wait(saving)
                    await self._commit_offsets(runners)
        finally:
            await self.revoked()

    async def _read(self, consumer: Consumer) -> None:
        poll = partial(consumer.poll, POLL_S)
        while True:
            try:
                batches = await retry_forever(poll, self._bus.clock, self._report, (Unreachable, Refused))
            except OffsetLost as lost:
                if runner := self.runners.get(lost.partition):
                    runner.fail(lost)
                continue
            for partition, records in batches.items():
                if runner := self.runners.get(partition):
                    runner.feed(records)
            if batches:
                instruments.events.add(sum(map(len, batches.values())))

    async def _follow_assignments(self, consumer: Consumer, tasks: asyncio.TaskGroup) -> None:
        """Acts on rebalances here, not in the group's callbacks, which hold up its heartbeats."""
        while True:
            if self._assignment is not None:
                assignment, self._assignment = self._assignment, None
                self._start(assignment, consumer, tasks)
            elif self._must_rejoin:
                with suppress(Unreachable):
                    await consumer.rejoin()
            await self._wakeup.sleep(REJOIN_AGAIN_S)

    def _start(self, partitions: Collection[int], consumer: Consumer, tasks: asyncio.TaskGroup) -> None:
        logger.info("joined the group", partitions=sorted(partitions))
        if 0 in partitions:  # Only the holder of partition 0 repairs the specs, since one worker is enough.
            self._repairing_specs = tasks.create_task(self._repair_specs())
        dependencies = Dependencies(self._bus, self._store, consumer, SpecsReader(self._bus), self._policies.request)
        for number in sorted(set(partitions) - self.runners.keys()):
            # A random token, because a counted one is issued twice when Redis loses its last writes.
            runner = self.runners[number] = PartitionRunner(dependencies, Lease(number, secrets.token_hex(16)))
            self._running[runner] = tasks.create_task(self._run(runner))

    async def _repair_specs(self) -> None:
        """Repairs the specs topic at intervals: a write that timed out, or a zombie's, may arrive at any time."""
        while True:
            await retry_forever(
                self._bus.repair_specs, self._bus.clock, self._report, (Unreachable, Refused, OffsetLost)
            )
            await self._bus.clock.sleep(REPAIR_SPECS_S)

    async def _run(self, runner: PartitionRunner) -> None:
        try:
            await runner.run()
        except* (Fenced, OffsetLost) as lost:
            instruments.fenced.add(1)
            logger.warning(
                "dropped a partition, to load it again", partition=runner.number, cause=str(lost.exceptions[0])
            )
            # Only the group can say who holds the partition now. To acquire it again might fence that worker.
            if self.runners.get(runner.number) is runner:
                del self.runners[runner.number], self._running[runner]
                if not self._must_rejoin:
                    self._must_rejoin = True
                    self._wakeup.notify()

    async def _commit_offsets_often(self) -> None:
        while True:
            await self._bus.clock.sleep(COMMIT_OFFSETS_S)
            await self._commit_offsets(self.runners.values())

    async def _commit_offsets(self, runners: Collection[PartitionRunner]) -> None:
        """Commits the group's offsets, for lag monitors, and to find unanswered requests if the store is lost."""
        offsets = {runner.number: runner.answered for runner in runners if runner.answered is not None}
        if offsets and self._consumer:
            with suppress(Unreachable):
                await self._consumer.commit(offsets)

    def _report(self, error: str | None) -> None:
        self._error = error
