"""Which owners a commit saves, and from where the log must be read again to rebuild the rest."""

from itertools import islice
from math import ceil

import structlog

from setpoint.core.engine.engine import Engine
from setpoint.storage.formats import CHECKPOINT, OUTBOX, SNAPSHOT, Checkpoint, Heartbeat, Position, Snapshot
from setpoint.storage.summaries import NO_SUMMARY, SUMMARY, Summary, summarize
from setpoint.worker.incidents import IncidentCounter
from setpoint_schemas.ports import Commit, Outgoing

STEPS_PER_ROUND = 20
MIN_PER_STEP = 8

logger = structlog.get_logger()


class Checkpointer:
    """Builds a partition's commits. Each holds the snapshots of the owners that were queued since the last."""

    def __init__(self, engine: Engine, number: int, stored: set[str], incidents: IncidentCounter) -> None:
        self.unsaved: dict[str, Position] = {}  # Where each owner first changed since its snapshot, oldest first.
        self.summaries: dict[str, Summary] = {}
        self._engine = engine
        self._number = number
        self._stored = stored
        self._incidents = incidents
        self._queued: set[str] = set()
        self._tombstones: dict[str, int] = {}

    def queue(self, owners: set[str]) -> None:
        self._queued |= owners

    def queue_oldest(self) -> None:
        """Queues the owners that have been unsaved longest. A few owners are all saved, so their status stays fresh."""
        self._queued.update(islice(self.unsaved, max(MIN_PER_STEP, ceil(len(self.unsaved) / STEPS_PER_ROUND))))

    def queue_all(self) -> None:
        self._queued.update(self.unsaved)

    def commit(self, here: Position, outbox: list[Outgoing], heartbeat: Heartbeat) -> Commit:
        snapshots: dict[str, bytes] = {}
        summaries: dict[str, bytes] = {}
        for owner in sorted(self._queued):
            self.unsaved.pop(owner, None)
            if owner not in self._engine and owner not in self._stored:
                continue
            try:
                snapshots[owner] = self._snapshot(owner, here.offset)
                summaries[owner] = self._summary(owner)
            except Exception:
                self._incidents.count_fault()
                logger.exception("could not save an owner", owner=owner)
        self._queued.clear()
        self._number += 1
        resume = next(iter(self.unsaved.values()), here)
        return Commit(
            number=self._number,
            checkpoint=CHECKPOINT.encode(Checkpoint(resume, here.offset, heartbeat)),
            outbox=OUTBOX.encode(outbox) if outbox else None,
            snapshots=snapshots,
            summaries=summaries,
            removed=self._expire_tombstones(resume),
        )

    def _snapshot(self, owner: str, offset: int) -> bytes:
        state = self._engine.snapshot(owner)
        self._stored.add(owner)
        self._tombstones.pop(owner, None)
        if state is None:
            self._tombstones[owner] = offset
        return SNAPSHOT.encode(Snapshot(offset, state))

    def _summary(self, owner: str) -> bytes:
        self.summaries.pop(owner, None)
        if (found := self._engine.owner(owner)) is None or (status := found.status(self._engine.clock)) is None:
            return NO_SUMMARY
        self.summaries[owner] = summary = summarize(status)
        return SUMMARY.encode(summary)

    def _expire_tombstones(self, resume: Position) -> list[str]:
        """Returns the deleted owners that reading from `resume` can no longer revive, and stops tracking them."""
        owners = [owner for owner, offset in self._tombstones.items() if offset <= resume.offset]
        for owner in owners:
            del self._tombstones[owner]
            self._stored.remove(owner)
        return owners
