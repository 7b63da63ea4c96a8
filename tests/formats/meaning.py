"""What this release takes stored bytes to mean."""

import msgspec
from msgspec.structs import asdict

from setpoint.core.engine.owner import load
from setpoint.storage.formats import CHECKPOINT, OUTBOX, SNAPSHOT
from setpoint.storage.summaries import SUMMARY
from setpoint_schemas.accepted import AcceptedSpec


async def opened(store, lease):
    """One partition. Nothing is salvaged, so what cannot be decoded raises."""
    stored, summaries = await store.acquire(lease), await store.summaries(lease.partition)
    return {
        "number": stored.number,
        "checkpoint": CHECKPOINT.decode(stored.checkpoint),
        "outbox": OUTBOX.decode(stored.outbox) if stored.outbox else [],
        "snapshots": {name: _snapshot(data) for name, data in stored.snapshots.items()},
        "summaries": {name: SUMMARY.decode(data) if data else None for name, data in summaries.items()},
    }


def accepted(records):
    return [msgspec.json.decode(record["value"], type=AcceptedSpec) for record in records]


def _snapshot(data):
    snapshot = SNAPSHOT.decode(data)
    owner = load(snapshot.state) if snapshot.state else None
    return asdict(snapshot) | {"state": owner, "status": owner and _without_prose(msgspec.to_builtins(owner.status()))}


def _without_prose(status):
    """Sentences may be reworded."""
    if isinstance(status, dict):
        return {key: _without_prose(item) for key, item in status.items() if key not in ("message", "what", "advice")}
    return [_without_prose(item) for item in status] if isinstance(status, list) else status
