"""Sends a partition's committed records to all destinations but the commands topic, each at its own pace."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct

from setpoint.worker.outbox import slices
from setpoint.worker.partition import OPERATOR_REQUESTS
from setpoint.worker.telemetry import instruments
from setpoint.worker.wakeup import Wakeup
from setpoint_adapters.bus import Bus
from setpoint_adapters.retry import retry_forever
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Unreachable

MAX_HELD_BYTES = 1024 * 1024
MAX_FAILING_BYTES = 64 * 1024  # What one failing destination keeps of the records that can be done without.
PATIENCE_S = 0.1

_REQUEST_TYPES = {kind.__struct_config__.tag for kind in OPERATOR_REQUESTS}


class _Typed(Struct):
    type: str


_decode_type = msgspec.json.Decoder(_Typed).decode


class _Queue:
    """The records that wait for one partition of one topic, and why they do."""

    def __init__(self) -> None:
        self.records: list[Outgoing] = []
        self.size = 0
        self.error: str | None = None

    def add(self, record: Outgoing) -> None:
        self.records.append(record)
        self.size += len(record.value)


class Publisher:
    """Keeps a queue for each destination, so that one which cannot be written holds up no command.

    Every commit stores what is still `held`, so a successor sends it. Specs and operators' requests are always kept.
    Rejections, and the reports and messages that their senders repeat, are dropped once a failing queue is full.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._queues: dict[tuple[str, int | None], _Queue] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._progress = Wakeup(bus.clock)

    @property
    def held(self) -> list[Outgoing]:
        return [record for queue in self._queues.values() for record in queue.records]

    @property
    def errors(self) -> list[str]:
        return [queue.error for queue in self._queues.values() if queue.error]

    @property
    def full(self) -> bool:
        rejected = self._bus.topics.rejected
        return sum(queue.size for (topic, _), queue in self._queues.items() if topic != rejected) > MAX_HELD_BYTES

    @property
    def holds_requests(self) -> bool:
        """Whether an operator's request, or the answer to one, has yet to be written."""
        return any(map(self._must_keep, self.held))

    def start(self, records: Iterable[Outgoing], tasks: asyncio.TaskGroup) -> None:
        for record in records:
            if (queue := self._queues.get(destination := (record.topic, record.partition))) is None:
                queue = self._queues[destination] = _Queue()
                self._tasks.add(task := tasks.create_task(self._drain(destination, queue)))
                task.add_done_callback(self._tasks.discard)
            self._add(queue, record)

    async def settle(self, patience_s: float = PATIENCE_S) -> None:
        """Waits a moment for the queues that are not failing, and for as long as they hold too much."""
        with suppress(TimeoutError):
            async with self._bus.clock.timeout(patience_s):
                while not all(queue.error for queue in self._queues.values()):
                    await self._progress.sleep()
        while self.full:
            await self._progress.sleep()

    async def flush_specs(self) -> None:
        while (self._bus.topics.specs, None) in self._queues:
            await self._progress.sleep()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _add(self, queue: _Queue, record: Outgoing) -> None:
        if queue.error:
            has_room = queue.size < MAX_FAILING_BYTES
        else:  # A flood of forwards can wait in the log, but nothing may wait for rejections.
            has_room = record.topic != self._bus.topics.rejected or queue.size < MAX_HELD_BYTES
        if has_room or self._must_keep(record):
            queue.add(record)
        else:
            instruments.unsent.add(1, {"topic": record.topic})

    def _must_keep(self, record: Outgoing) -> bool:
        if record.topic != self._bus.topics.events:
            return record.topic == self._bus.topics.specs
        try:
            return _decode_type(record.value).type in _REQUEST_TYPES
        except (ValueError, RecursionError):  # The full decoder is more forgiving, and took it.
            return True

    async def _drain(self, destination: tuple[str, int | None], queue: _Queue) -> None:
        send, report = partial(self._send_first, queue), partial(self._report, queue)
        while queue.records:
            await retry_forever(send, self._bus.clock, report, (Unreachable, Refused))
            self._progress.notify()
        del self._queues[destination]

    async def _send_first(self, queue: _Queue) -> None:
        records = next(slices(queue.records))
        await self._bus.send(records)
        del queue.records[: len(records)]
        queue.size -= sum(len(record.value) for record in records)

    def _report(self, queue: _Queue, error: str | None) -> None:
        began, queue.error = error and not queue.error, error
        if began:
            records, queue.records, queue.size = queue.records, [], 0
            for record in records:
                self._add(queue, record)
            self._progress.notify()
