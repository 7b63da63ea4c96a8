"""Which events an owner has already had, so that a repeated or outdated one changes nothing."""

from hashlib import blake2b

import msgspec
from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.clock_steps import Backstep, extend_backstep
from setpoint_schemas import events
from setpoint_schemas.events import Event

DEDUP_WINDOW_S = 3600.0
MAX_ENTRIES = 100_000
_MAX_PER_INSTANT = 32


def fingerprint(content: object) -> int:
    digest = blake2b(msgspec.json.encode(content, order="deterministic"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class _LatestReport(Struct, array_like=True, rename=stored_names.LATEST_REPORT):
    """The newest `ts` on one subject, with the fingerprints of the reports that had it."""

    ts: float
    received_at: float
    fingerprints: list[int]
    backstep: Backstep | None = None


class Deduplicator(Struct):
    """Drops events already seen in the last hour, and reports older than the latest. `Source` does this for metrics."""

    latest: dict[str, _LatestReport] = {}  # By subject.
    seen_at: dict[int, float] = {}  # By fingerprint.
    swept_at: float = 0.0

    def is_repeat(self, event: Event, now: float) -> bool:
        return self._has_seen(_fingerprint_of(event), now)

    def admit(self, event: Event, now: float) -> bool:
        """Remembers the event if it is neither repeated nor outdated, and returns whether that was so."""
        digest, subject = _fingerprint_of(event), _subject(event)
        if self._has_seen(digest, now):
            return False
        if subject is not None and not self._admit_report(subject, event, digest, now):
            return False
        if subject is None or event.id is not None:  # A report without an id is caught by its `ts` alone.
            self.seen_at[digest] = now
        if now - self.swept_at > DEDUP_WINDOW_S / 6 or max(len(self.latest), len(self.seen_at)) > MAX_ENTRIES:
            self._sweep(now)
        return True

    def _has_seen(self, digest: int, now: float) -> bool:
        return digest in self.seen_at and now - self.seen_at[digest] <= DEDUP_WINDOW_S

    def _admit_report(self, subject: str, event: Event, digest: int, now: float) -> bool:
        latest, ts = self.latest.get(subject), event.ts
        if latest is not None and ts < latest.ts and not isinstance(event, events.Pin):  # Nobody repeats a pin.
            latest.backstep = extend_backstep(latest.backstep, ts, now)
        if latest is None or ts > latest.ts or (latest.backstep and latest.backstep.confirmed):
            self.latest[subject] = _LatestReport(ts, now, [digest])
        elif ts < latest.ts or digest in latest.fingerprints:
            return False
        else:
            latest.fingerprints = [*latest.fingerprints[1 - _MAX_PER_INSTANT :], digest]
        return True

    def _sweep(self, now: float) -> None:
        keep = MAX_ENTRIES * 3 // 4
        latest = [(subject, each) for subject, each in self.latest.items() if now - each.received_at <= DEDUP_WINDOW_S]
        seen_at = [(digest, at) for digest, at in self.seen_at.items() if now - at <= DEDUP_WINDOW_S]
        self.latest, self.seen_at, self.swept_at = dict(latest[-keep:]), dict(seen_at[-keep:]), now


def _fingerprint_of(event: Event) -> int:
    return fingerprint(event if event.id is None else event.id)


def _subject(event: Event) -> str | None:
    """What a report is about. Of two reports on one subject the later stands; events with no subject all count."""
    match event:
        case events.ReplicaStatus():
            return f"replica/{event.deployment}/{event.replica}"
        case events.InstanceStatus():
            return f"instance/{event.cloud_id}"
        case events.ScaleObserved() | events.ConfigObserved() | events.ObserveResult() | events.Pin():
            return f"{event.type}/{event.deployment}"
        case events.CapacityObserved():
            return event.type
        case events.Demand():
            return f"demand/{event.requester}"
        case events.Inventory():
            return f"inventory/{event.deployment}/{event.page}"
    return None
