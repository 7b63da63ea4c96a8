"""One partition's owners, and what reading its records does to them. Nothing here waits."""

from collections.abc import Iterable, Sequence

import structlog

from setpoint.core.base.policy_call import PolicyCall
from setpoint.core.engine.engine import Engine
from setpoint.storage.formats import Position
from setpoint.worker.checkpointer import Checkpointer
from setpoint.worker.incidents import IncidentCounter
from setpoint.worker.outbox import Outbox
from setpoint.worker.routing import Forward, Router
from setpoint.worker.telemetry import instruments
from setpoint.worker.telemetry.traces import Traces
from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Apply, Delete, Event, Metric, Pin, RolloutRetry
from setpoint_schemas.messages import Tick
from setpoint_schemas.ports import Record, Stored
from setpoint_schemas.rejected import Rejected

# Producers and actuators repeat what they report. Nobody repeats these, so recovery must not skip them.
OPERATOR_REQUESTS = Apply, Delete, Pin, RolloutRetry

logger = structlog.get_logger()


class Partition:
    """Routes records, folds them into the engine, and gathers the results for the next commit."""

    def __init__(self, bus: Bus, number: int, start: Position, stored: Stored) -> None:
        self.engine = Engine()
        self.engine.clock = start.clock
        self.router = Router(bus, number, start, self.engine.names())
        self.incidents = IncidentCounter()
        self.checkpointer = Checkpointer(self.engine, stored.number, set(stored.snapshots), self.incidents)
        self.calls: list[PolicyCall] = []
        # When owners of any partition were deleted. It is filled only when recovery may forward old records again.
        self.deleted_at: dict[str, float] = {}
        self._traces = Traces(bus.topics)
        self.outbox = Outbox(bus, self._traces, self.incidents)
        self._first_unanswered: int | None = None
        self._behind = False  # Whether the last tick said that its writer was behind.

    @property
    def answered(self) -> int:
        """The offset before which every operator request has been answered, or will be by the next commit."""
        return self.router.offset if self._first_unanswered is None else self._first_unanswered

    @property
    def needs_commit(self) -> bool:
        return bool(self.outbox or self.calls or self.checkpointer.has_backlog)

    def checkpoint_step(self) -> None:
        self.checkpointer.queue_oldest()
        for cause, count in self.engine.dropped.items():
            instruments.dropped.add(count, {"cause": cause})
        self.engine.dropped.clear()

    def read(self, records: Iterable[Record]) -> None:
        start, route = self.router.position(), self.router.route
        for record in records:
            if self._behind and self.router.pass_over(record, self.engine.passes_over):
                self.engine.dropped["passed_over"] += 1
            elif isinstance(routed := route(record), Event):
                if rejected := self.fold(routed, record, start):
                    self.outbox.reject(rejected, is_request=isinstance(routed, OPERATOR_REQUESTS))
            elif isinstance(routed, Forward):
                self.forward(routed)
            elif routed is not None:
                self.outbox.reject(routed)

    def forward(self, forward: Forward) -> None:
        """Queues a misplaced event for its owner's partition, unless the owner was deleted after the event came.

        The tombstone that would stop the event there lasts only an hour.
        """
        if self.router.clock >= self.deleted_at.get(forward.event.owner or "", 0):
            self.outbox.forward(forward)

    def fold(self, event: Event, record: Record, start: Position, *, replaying: bool = False) -> Rejected | None:
        """Applies one event, and returns its rejection if there is one.

        `start` is at or before the record. With `replaying`, the event's effects went out before, so none is sent.
        """
        router = self.router
        if (owner := event.owner) is None:
            assert isinstance(event, Tick)
            self._tick(event, start, replaying)
            return None
        self.checkpointer.unsaved.setdefault(owner, start)
        try:
            self.engine.fold(event, router.clock, router.first_at)
        except Refused as error:
            return router.reject(record, "refused", str(error), event)
        except Exception as error:
            self.incidents.count_fault()
            logger.exception("could not fold an event", owner=owner, partition=record.partition, offset=record.offset)
            return router.reject(record, "fault", f"a fault in Setpoint: {error!r}", event)
        if record.headers and owner in self.engine:
            self._traces.folded(owner, event, record)
        if type(event) is not Metric and isinstance(event, OPERATOR_REQUESTS) and self._first_unanswered is None:
            self._first_unanswered = record.offset
        return None

    def recover(self, specs: Sequence[AcceptedSpec]) -> None:
        """Rebuilds owners from what the specs topic holds. No replay can repeat this, so they are saved at once."""
        for accepted in specs:
            try:
                self.engine.recover(accepted, self.router.clock)
            except Exception:
                self.incidents.count_fault()
                logger.exception("could not recover an owner", owner=accepted.owner)
        self.checkpointer.queue({accepted.owner for accepted in specs})
        instruments.recoveries.add(len(specs))

    def _tick(self, tick: Tick, start: Position, replaying: bool) -> None:
        due, self._behind = self.engine.next_due(), tick.behind
        effects = self.engine.tick(self.router.clock, tick)
        for owner in effects.decided:
            self.checkpointer.unsaved.setdefault(owner, start)
        if not replaying:
            self.outbox.send(effects)
            self.calls += effects.calls
            self.checkpointer.queue(effects.sent)
            if effects.decided:
                instruments.tick_lateness.record(max(0.0, self.router.clock - due))
            for fault in effects.faults:
                self.incidents.count_fault()
                logger.error("could not decide", owner=fault.owner, exc_info=fault.error)
        self._traces.decided(effects.decided)
        self._first_unanswered = None
