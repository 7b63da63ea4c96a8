"""Reads commands as a member of a consumer group, and watches the owners of the partitions that it holds."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, nullcontext, suppress
from functools import partial

import structlog

from setpoint.actuators import instruments
from setpoint.actuators.backlog import Backlog, PendingCommand
from setpoint.actuators.conflicts import WorkloadConflicts
from setpoint.actuators.executor import Executor
from setpoint.actuators.limits import Limits
from setpoint.actuators.observers import ObserverManager
from setpoint.actuators.watched import name_of, target_of
from setpoint.actuators.work_queue import WorkQueue
from setpoint_adapters.bus import Bus
from setpoint_adapters.retry import retry_forever
from setpoint_adapters.shutdown import unless_stopped
from setpoint_adapters.telemetry.tracing import processing
from setpoint_schemas import Refused, decode_command
from setpoint_schemas.commands import Command, InstanceTransition, Scale
from setpoint_schemas.events import Event
from setpoint_schemas.ports import Consumer, OffsetLost, Record, Unreachable
from setpoint_schemas.ports.platform import Platform

logger = structlog.get_logger()

_POLL_S = 1.0
_COMMIT_EVERY_S = 1.0
_FORGET_EVERY_S = 60.0
_STALLED_S = 300.0
_FINAL_COMMIT_S = 5.0


class Actuator:
    """Carries commands out on one platform.

    Actuators of one `name` share the work, so they must serve the same things.
    """

    def __init__(
        self, bus: Bus, platform: Platform, name: str, limits: Limits | None = None, *, dry_run: bool = False
    ) -> None:
        self.group = f"{bus.topics.prefix}.actuators.{name}{'.dry-run' if dry_run else ''}"
        self._bus = bus
        self._clock = bus.clock
        self._executor = Executor(platform, limits or Limits(), WorkloadConflicts(platform), bus.clock, dry_run)
        self._tasks = asyncio.TaskGroup()
        self._observers = ObserverManager(bus, self._executor)
        self._partitions: frozenset[int] | None = None
        self._backlogs: dict[int, Backlog] = {}
        self._committed: dict[int, int] = {}
        self._queues: dict[str, tuple[WorkQueue, asyncio.Task[None]]] = {}
        self._polled_at = bus.clock.monotonic()
        self._error: str | None = None
        self._opening: dict[int, asyncio.Task[None]] = {}
        self._unopened: dict[int, str | None] = {}  # Why each partition could not be opened yet.

    def why_not_alive(self) -> list[str]:
        silent_s = self._clock.monotonic() - self._polled_at
        return [f"no commands have been read for {silent_s:.0f} s"] if silent_s > _STALLED_S else []

    def why_not_ready(self) -> list[str]:
        if errors := [error for error in (self._error, *self._unopened.values()) if error]:
            return list(dict.fromkeys(errors))
        return [] if self._backlogs.keys() == self._partitions else ["it is joining its consumer group"]

    async def run(self, stop: asyncio.Event) -> None:
        await unless_stopped(self._serve(), stop)

    async def revoked(self) -> None:
        """Cancels all work. A command that is cut short has no committed offset, so it is read again."""
        for task in *self._opening.values(), *(task for _, task in self._queues.values()):
            task.cancel()
        self._opening = {}
        self._observers.assign(())
        self._partitions, self._backlogs, self._committed, self._queues = None, {}, {}, {}

    def assigned(self, partitions: Collection[int]) -> None:
        self._partitions = frozenset(partitions)
        logger.info("assigned", group=self.group, partitions=sorted(partitions))

    async def _serve(self) -> None:
        async with AsyncExitStack() as stack:
            join = partial(self._bus.log.join, self._bus.topics.commands, self.group, self)
            consumer = await retry_forever(lambda: stack.enter_async_context(join()), self._clock)
            stack.push_async_callback(self._final_commit, consumer)
            async with self._tasks:
                self._tasks.create_task(self._observers.run())
                self._tasks.create_task(self._commit_loop(consumer))
                await self._read(consumer)

    async def _final_commit(self, consumer: Consumer) -> None:
        with suppress(Unreachable, TimeoutError):
            async with self._clock.timeout(_FINAL_COMMIT_S):
                await self._commit(consumer)

    async def _read(self, consumer: Consumer) -> None:
        while True:
            self._polled_at = self._clock.monotonic()
            try:
                self._open_partitions(consumer)
                await self._poll(consumer)
                self._error = None
            except OffsetLost as lost:
                logger.warning("reading again from the oldest command", cause=str(lost))
                self._backlogs.pop(lost.partition, None)
            except Unreachable as error:
                if str(error) != self._error:
                    logger.warning("cannot read commands; trying again", cause=str(error))
                self._error = str(error)
                await self._clock.sleep(_POLL_S)

    def _open_partitions(self, consumer: Consumer) -> None:
        """Opens each partition in a task of its own, so that one which is offline holds up no other."""
        for partition in (self._partitions or frozenset()) - self._backlogs.keys():
            if partition not in self._opening or self._opening[partition].done():
                self._opening[partition] = self._tasks.create_task(self._keep_opening(consumer, partition))

    async def _keep_opening(self, consumer: Consumer, partition: int) -> None:
        report = partial(self._unopened.__setitem__, partition)
        await retry_forever(partial(self._open, consumer, partition), self._clock, report)

    async def _open(self, consumer: Consumer, partition: int) -> None:
        if (held := (await self._bus.log.offsets(self._bus.topics.commands, [partition])).get(partition)) is None:
            return
        offset = await consumer.committed(partition)
        start = offset if offset is not None and held.start <= offset <= held.stop else held.start
        self._backlogs[partition] = Backlog(start, held.stop)
        consumer.seek(partition, start)
        self._observers.assign(frozenset(self._backlogs))

    async def _poll(self, consumer: Consumer) -> None:
        backlogs = self._backlogs
        batches = await consumer.poll(_POLL_S if backlogs else _POLL_S / 10)
        if backlogs is not self._backlogs:
            return
        for partition in batches.keys() & backlogs.keys():
            for pending in filter(None, map(self._pending, batches[partition])):
                backlogs[partition].add(pending)
        for partition, backlog in list(backlogs.items()):
            position = await consumer.position(partition)
            if backlogs is not self._backlogs:
                return
            for pending in backlog.release(position, consumer.highwater(partition)):
                self._enqueue(pending)

    def _pending(self, record: Record) -> PendingCommand | None:
        try:
            command = decode_command(record.value or b"")
        except Refused as error:
            instruments.commands.add(1, {"type": "unknown", "outcome": "unreadable"})
            logger.warning("skipped a record", partition=record.partition, offset=record.offset, cause=str(error))
            return None
        if isinstance(command, InstanceTransition) or (isinstance(command, Scale) and command.control == "replicas"):
            return None  # They only inform.
        if not self._executor.serves(target_of(command)):
            instruments.commands.add(1, {"type": command.type, "outcome": "not_mine"})
            return None
        return PendingCommand(command, record)

    def _enqueue(self, pending: PendingCommand) -> None:
        name = name_of(target_of(pending.command))
        if name not in self._queues:
            queue = WorkQueue(self._work, self._clock)
            self._queues[name] = queue, self._tasks.create_task(self._drain(name, queue))
        self._queues[name][0].add(pending)

    async def _drain(self, name: str, queue: WorkQueue) -> None:
        queues = self._queues
        await queue.drain()
        del queues[name]

    async def _work(self, pending: PendingCommand) -> None:
        with processing(self._bus.topics.commands, pending.record, self.group):
            if (reports := await self._executor.attempt(pending)) is not None:
                await self._publish_reports(pending.command, reports)
                pending.done = True

    async def _publish_reports(self, command: Command, reports: Sequence[Event]) -> None:
        observer = self._observers.get(command.owner, name_of(target_of(command)))
        if reports:
            # An observation that began before the command must not be published after its answer.
            async with observer.lock if observer else nullcontext():
                await retry_forever(lambda: self._bus.publish(reports), self._clock)
        if observer:
            observer.notify()

    async def _commit_loop(self, consumer: Consumer) -> None:
        forgot_at = self._clock.monotonic()
        while True:
            await self._clock.sleep(_COMMIT_EVERY_S)
            with suppress(Unreachable):
                await self._commit(consumer)
            if self._clock.monotonic() - forgot_at > _FORGET_EVERY_S:
                forgot_at = self._clock.monotonic()
                for backlog in self._backlogs.values():
                    backlog.forget(self._clock.now())

    async def _commit(self, consumer: Consumer) -> None:
        committed = self._committed
        offsets = {partition: backlog.committable() for partition, backlog in self._backlogs.items()}
        if moved := dict(offsets.items() - committed.items()):
            await consumer.commit(moved)
            committed.update(moved)
