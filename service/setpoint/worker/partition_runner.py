"""The life of one partition on a worker: acquire its lease, recover, then tick, commit and publish."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Literal, TypeVar, TypeVarTuple

import structlog

from setpoint.core.base.tick_context import GAP_S
from setpoint.core.base.timing import GRID_S
from setpoint.core.engine.owner import NewerFormat
from setpoint.storage.formats import OUTBOX, Heartbeat
from setpoint.storage.summaries import Summary, read_summaries
from setpoint.worker.dependencies import Dependencies
from setpoint.worker.outbox import slices
from setpoint.worker.partition import Partition
from setpoint.worker.publisher import Publisher
from setpoint.worker.recovery import FromCheckpoint, FromSpecs, choose_recovery
from setpoint.worker.telemetry import instruments
from setpoint.worker.ticker import Ticker
from setpoint.worker.wakeup import Wakeup
from setpoint_adapters.retry import retry_forever
from setpoint_schemas import Refused
from setpoint_schemas.ports import Lease, OffsetLost, Outgoing, Record, Unreachable
from setpoint_schemas.times import format_duration

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
State = Literal["loading", "live", "blocked", "halted"]

CHECKPOINT_INTERVAL_S = 1.0
MAX_OUTBOX_BYTES = 1024 * 1024
LAST_PUBLISH_S = 2.0

logger = structlog.get_logger()


class PartitionRunner:
    """Does all the waiting for one `Partition`. `errors` holds, by step, the failures that are being retried."""

    def __init__(self, dependencies: Dependencies, lease: Lease) -> None:
        self.number = lease.partition
        self.answered: int | None = None
        self.halted: str | None = None
        self.errors: dict[str, str] = {}
        self._dependencies = dependencies
        self._bus, self._store, self._consumer = dependencies.bus, dependencies.store, dependencies.consumer
        self._clock = dependencies.bus.clock
        self._lease = lease
        # Partitions stagger their routine work. Done all at once, the work would hold up an urgent event.
        self._phase = lease.partition / dependencies.bus.partitions % 1
        self._partition: Partition | None = None
        self._recovery: FromCheckpoint | FromSpecs | None = None
        self._ticker = Ticker(self._clock, self._tick_due, lambda: self.lag)
        self._publisher = Publisher(self._bus)
        self._tasks = asyncio.TaskGroup()
        self._wakeup = Wakeup(self._clock)
        self._live = self._paused = self._suspended = self._closing = False
        self._failure: Exception | None = None
        self._clock_right_at = -inf

    @property
    def state(self) -> State:
        return "halted" if self.halted else "blocked" if self.errors else "live" if self._live else "loading"

    @property
    def problems(self) -> list[str]:
        """What keeps this partition from doing all of its work."""
        return [*filter(None, [self.halted or self.clock_problem]), *self.errors.values(), *self._publisher.errors]

    @property
    def clock_problem(self) -> str | None:
        if (behind_s := self._clock_right_at - self._clock.monotonic()) <= GAP_S:
            return None
        return f"partition {self.number} waits for the broker's clock, which is {format_duration(behind_s)} behind"

    @property
    def summaries(self) -> list[Summary]:
        return list(self._partition.checkpointer.summaries.values()) if self._partition else []

    @property
    def lag(self) -> int | None:
        end = self._consumer.highwater(self.number)
        return None if end is None or self._partition is None else max(0, end - self._partition.router.offset)

    @property
    def overdue_s(self) -> float:
        return self._ticker.overdue_s(self._partition.engine.next_due()) if self._partition else 0.0

    @property
    def stalled_s(self) -> float:
        return 0.0 if self._paused or self._suspended or self._closing else self._ticker.unread_s

    async def run(self) -> None:
        """Runs until the partition is closed or halts. Raises `Fenced` or `OffsetLost`, perhaps in a group."""
        try:
            async with self._tasks:
                partition = await self._load()
                ticking = self._tasks.create_task(self._tick(partition))
                await self._go_live(partition)
                await self._commit_loop(partition)
                ticking.cancel()
                self._publisher.close()
        except* NewerFormat as newer:
            self.halted = f"partition {self.number} is halted: {newer.exceptions[0]}"
            logger.error("halted a partition", partition=self.number, error=str(newer.exceptions[0]))
            self._consumer.pause(self.number)
        finally:
            self._closing = True

    def suspend(self) -> bool:
        """Writes no tick until `resume`, because nothing is read in a rebalance. Returns whether it can resume."""
        self._suspended = True
        return self._live and not self._closing

    def resume(self) -> None:
        """Carries on after a rebalance. If another worker held the partition meanwhile, the next commit is fenced."""
        self._suspended = False
        if self._partition and not self._paused:
            self._consumer.seek(self.number, self._partition.router.offset)
        self._ticker.reconsider()

    def close(self) -> bool:
        """Stops reading, and has `run` save everything. Returns whether that save is worth waiting for."""
        self._closing = True
        self._wakeup.notify()
        return self._live and not self.errors

    def fail(self, error: OffsetLost | NewerFormat) -> None:
        """Makes `run` raise the error."""
        self._failure = error
        self.close()

    def feed(self, records: Sequence[Record]) -> None:
        if self._closing or (partition := self._partition) is None:
            return
        self._check_clock(partition.router.clock - records[-1].timestamp / 1000)
        if recovery := self._recovery:
            try:
                records = records if recovery.done else recovery.read(records)
            except NewerFormat as error:
                self.fail(error)
                return
            self._wakeup.notify()
            if recovery.done and recovery.unreadable:  # What comes next may be for them, so it waits for their specs.
                self._consumer.pause(self.number)
                return
        partition.read(records)
        if partition.engine.urgent or partition.outbox.has_messages:  # A tick or an answer is soon to be read.
            self._consumer.hurry()
        self._ticker.note_read(partition.router)
        if partition.needs_commit:
            self._wakeup.notify()
            if self._live and partition.outbox.size > MAX_OUTBOX_BYTES:
                self._paused = True
                self._consumer.pause(self.number)

    def _check_clock(self, behind_s: float) -> None:
        """Notes how far the broker's clock has been set back. The log's time stands still until it has caught up."""
        known, self._clock_right_at = self.clock_problem, self._clock.monotonic() + behind_s
        if not known and self.clock_problem:
            logger.error("the broker's clock has gone back", partition=self.number, seconds=round(behind_s))

    async def _load(self) -> Partition:
        stored = await self._retry("load", self._store.acquire, self._lease)
        await self._publish(OUTBOX.decode_or_none(stored.outbox) or [])
        summaries = await self._retry("load", read_summaries, self._store, self.number)
        recovery = await self._retry("load", choose_recovery, self._dependencies, self.number, stored, self._publisher)
        self._recovery = recovery
        self._partition = partition = recovery.partition
        partition.checkpointer.summaries = {summary.owner: summary for summary in summaries}
        self._consumer.seek(self.number, partition.router.offset)
        return partition

    async def _go_live(self, partition: Partition) -> None:
        while self._recovery and not self._recovery.done:
            await self._sleep(inf)
        if self._recovery and (unreadable := self._recovery.unreadable):
            await self._publisher.flush_specs()
            specs = await self._retry("load", self._dependencies.specs.read)
            partition.recover([each for owner, each in specs.items() if owner in unreadable])
            self._consumer.seek(self.number, partition.router.offset)
        self._recovery, self._live = None, True
        partition.engine.dropped.clear()
        logger.info("took over a partition", partition=self.number, offset=partition.router.offset)

    async def _commit_loop(self, partition: Partition) -> None:
        """Commits whenever there is output, and at each checkpoint step, which exposes a lost lease or a flush."""
        next_step = -inf
        while not self._closing:
            if self._clock.monotonic() >= next_step:
                step = round(self._clock.monotonic() / CHECKPOINT_INTERVAL_S - self._phase) + 1
                next_step = (step + self._phase) * CHECKPOINT_INTERVAL_S
                partition.checkpoint_step()
            await self._commit(partition)
            self._ticker.reconsider()
            while not (partition.needs_commit or self._closing) and (left_s := next_step - self._clock.monotonic()) > 0:
                await self._sleep(left_s)
        if self._failure:
            raise self._failure
        await self._publisher.settle(LAST_PUBLISH_S)
        partition.checkpointer.queue_all()
        await self._commit(partition)
        while partition.needs_commit:
            await self._commit(partition)

    async def _commit(self, partition: Partition) -> None:
        """Commits, then publishes: nothing goes out that a successor would not know of."""
        started, answered = self._clock.monotonic(), partition.answered
        calls, partition.calls = partition.calls, []
        outbox = partition.outbox.drain()
        now = self._clock.now()
        heartbeat = Heartbeat(self._bus.partitions, now, partition.engine.next_due(), partition.incidents.as_of(now))
        commit = partition.checkpointer.commit(partition.router.position(), self._publisher.held + outbox, heartbeat)
        await self._retry("commit", self._store.commit, self._lease, commit)
        await self._publish(outbox)
        instruments.commit_duration.record(self._clock.monotonic() - started)
        if not self._publisher.holds_requests:
            self.answered = answered
        for call in calls:
            self._dependencies.request_policy(call)
        if self._paused and partition.outbox.size <= MAX_OUTBOX_BYTES:
            self._paused = False
            if not self._suspended:
                self._consumer.seek(self.number, partition.router.offset)
        if outbox and not (partition.outbox or self._publisher.held):  # Otherwise the next commit replaces it.
            with suppress(Unreachable, Refused):
                await self._store.trim(self._lease, commit.number)

    async def _publish(self, outbox: list[Outgoing]) -> None:
        """Returns once the commands are acknowledged. Other records may still be held by the publisher."""
        if not outbox:
            return
        commands = self._bus.topics.commands
        self._publisher.start((record for record in outbox if record.topic != commands), self._tasks)
        for records in slices([record for record in outbox if record.topic == commands]):
            await self._retry("publish", self._bus.send, records)
        await self._publisher.settle()

    async def _tick(self, partition: Partition) -> None:
        await self._ticker.run(partition.router, lambda tick: self._retry("tick", self._bus.send, [tick]))

    def _tick_due(self) -> float:
        """Returns when the next tick is due. None is while commands cannot go out: they would time out unsent."""
        blocked = "commit" in self.errors or "publish" in self.errors or self._publisher.full
        if blocked or self._closing or self._suspended or self._partition is None:
            return inf
        if self._recovery:
            return -inf if self._recovery.needs_tick and not self._recovery.done else inf
        engine = self._partition.engine
        return engine.next_due() + (0 if engine.urgent else self._phase * GRID_S)

    async def _sleep(self, seconds: float) -> None:
        await self._wakeup.sleep(seconds)
        if self._failure:
            raise self._failure

    async def _retry(self, step: str, call: Callable[[*Ts], Awaitable[T]], *arguments: *Ts) -> T:
        """Calls until the call succeeds. A refusal is retried too, so work resumes once the operator has mended it."""

        def report(error: str | None) -> None:
            self.errors.pop(step, None)
            if error:
                self.errors[step] = error

        return await retry_forever(partial(call, *arguments), self._clock, report, (Unreachable, Refused))
