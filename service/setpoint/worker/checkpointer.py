"""Which owners a commit saves, and from where the log must be read again to rebuild the rest."""

from itertools import chain, islice
from math import ceil

import structlog

from setpoint.core.engine.engine import Engine
from setpoint.storage.formats import CHECKPOINT, OUTBOX, SNAPSHOT, Checkpoint, Heartbeat, Position, Snapshot
from setpoint.storage.summaries import NO_SUMMARY, SUMMARY, Summary, summarize
from setpoint.worker.incidents import IncidentCounter
from setpoint_schemas.ports import Commit, Outgoing

STEPS_PER_ROUND = 20
MIN_PER_STEP = 8
MAX_COMMIT_BYTES = 2 * 1024 * 1024  # Of outbox and snapshots. Past it, only the snapshots that cannot wait are added.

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
        self._routine = 0  # How many of the owners that have been unsaved longest are to be saved too.
        self._tombstones: dict[str, int] = {}

    @property
    def has_backlog(self) -> bool:
        return self._routine > 0

    def queue(self, owners: set[str]) -> None:
        """Queues owners that the next commit must hold."""
        self._queued |= owners

    def queue_oldest(self) -> None:
        """Queues the owners that have been unsaved longest. A few owners are all saved, so their status stays fresh."""
        self._routine = max(MIN_PER_STEP, ceil(len(self.unsaved) / STEPS_PER_ROUND))

    def queue_all(self) -> None:
        self._routine = len(self.unsaved)

    def commit(self, here: Position, outbox: list[Outgoing], heartbeat: Heartbeat) -> Commit:
        snapshots: dict[str, bytes] = {}
        summaries: dict[str, bytes] = {}
        size = sum(len(record.value) for record in outbox)
        oldest = [owner for owner in islice(self.unsaved, self._routine) if owner not in self._queued]
        self._routine = len(oldest)
        for owner in chain(sorted(self._queued), oldest):
            if owner not in self._queued:
                if size >= MAX_COMMIT_BYTES and snapshots:
                    break
                self._routine -= 1
            self.unsaved.pop(owner, None)
            if owner not in self._engine and owner not in self._stored:
                continue
            try:
                snapshots[owner] = self._snapshot(owner, here.offset)
                size += len(snapshots[owner])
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
        found = self._engine.owner(owner)
        if found is None or (status := found.status(self._engine.clock, explained=False)) is None:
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
