"""Which events an owner has already had, so that a repeat or an outdated report changes nothing."""

from hashlib import blake2b

import msgspec
from msgspec import Struct

from setpoint_schemas import events
from setpoint_schemas.events import Event

DEDUP_WINDOW_S = 3600.0
MAX_ENTRIES = 100_000
_MAX_PER_INSTANT = 32


def fingerprint(content: object) -> int:
    digest = blake2b(msgspec.json.encode(content, order="deterministic"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class _Latest(Struct, array_like=True):
    ts: float
    heard_at: float
    fingerprints: list[int]


class Deduplicator(Struct):
    """Metrics do not pass through here: each source orders its own."""

    latest: dict[str, _Latest] = {}
    seen_at: dict[int, float] = {}
    swept_at: float = 0.0

    def knows(self, event: Event, now: float) -> bool:
        return self._has_seen(_mark(event), now)

    def admit(self, event: Event, now: float) -> bool:
        """Whether the event is news. If so, it is remembered."""
        mark, subject = _mark(event), _subject(event)
        if self._has_seen(mark, now):
            return False
        if subject is not None and not self._admit_report(subject, event.ts, mark, now):
            return False
        if subject is None or event.id is not None:  # A report without an id is caught by its `ts` alone.
            self.seen_at[mark] = now
        if now - self.swept_at > DEDUP_WINDOW_S / 6 or max(len(self.latest), len(self.seen_at)) > MAX_ENTRIES:
            self._sweep(now)
        return True

    def _has_seen(self, mark: int, now: float) -> bool:
        return mark in self.seen_at and now - self.seen_at[mark] <= DEDUP_WINDOW_S

    def _admit_report(self, subject: str, ts: float, mark: int, now: float) -> bool:
        latest = self.latest.get(subject)
        if latest is None or ts > latest.ts:
            self.latest[subject] = _Latest(ts, now, [mark])
        elif ts < latest.ts or mark in latest.fingerprints:
            return False
        else:
            latest.fingerprints = [*latest.fingerprints[1 - _MAX_PER_INSTANT :], mark]
        return True

    def _sweep(self, now: float) -> None:
        keep = MAX_ENTRIES * 3 // 4
        latest = [
            (subject, report) for subject, report in self.latest.items() if now - report.heard_at <= DEDUP_WINDOW_S
        ]
        self.latest = dict(latest[-keep:])
        self.seen_at = dict([(mark, at) for mark, at in self.seen_at.items() if now - at <= DEDUP_WINDOW_S][-keep:])
        self.swept_at = now


def _mark(event: Event) -> int:
    return fingerprint(event if event.id is None else event.id)


def _subject(event: Event) -> str | None:
    """What a report is about. Of two with one subject the later stands; events with none all count."""
    match event:
        case events.ReplicaStatus():
            return f"replica/{event.deployment}/{event.replica}"
        case events.InstanceStatus():
            return f"instance/{event.cloud_id}"
        case events.ScaleObserved() | events.ConfigObserved() | events.ObserveResult() | events.Pin():
            return f"{event.type}/{event.deployment}"
        case events.Demand():
            return f"demand/{event.requester}"
        case events.Inventory():
            return f"inventory/{event.deployment}/{event.page}"
    return None
