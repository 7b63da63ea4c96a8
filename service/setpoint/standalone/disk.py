"""Keeps the state file within its size, without removing a record that a restart would read."""

from contextlib import closing
from pathlib import Path

from setpoint.ingest.log_throttle import ThrottledLog
from setpoint.storage.formats import CHECKPOINT
from setpoint_adapters.bus import Bus
from setpoint_adapters.sqlite import Database, retention
from setpoint_adapters.sqlite.retention import MB, RESERVE_BYTES
from setpoint_schemas import Refused
from setpoint_schemas.ports import Store, Unreachable

CHECK_EVERY_S = 2.0
COMPACT_EVERY_S = 600.0


async def limit_disk_use(folder: Path, max_mb: int, bus: Bus, store: Store) -> None:
    """Runs until cancelled."""
    clock, log = bus.clock, ThrottledLog("the state is short of room", folder=str(folder))
    compact_at = clock.monotonic()
    with closing(Database(folder, bus.topics.prefix)) as database:
        while True:
            await clock.sleep(CHECK_EVERY_S)
            try:
                if clock.monotonic() >= compact_at:
                    compact_at = clock.monotonic() + COMPACT_EVERY_S
                    retention.compact(database, clock.now())
                log.update(await shrink(database, max_mb * MB, bus, store), clock.monotonic())
            except (Unreachable, Refused, OSError) as error:
                log.report(error, clock.monotonic())


async def shrink(database: Database, max_bytes: int, bus: Bus, store: Store) -> str | None:
    """Removes the oldest records while the file is too large. Returns what an operator should know, if anything."""
    needed_from = {}
    for partition in range(bus.partitions):
        checkpoint = CHECKPOINT.decode_or_none(await store.checkpoint(partition))
        needed_from[bus.topics.events, partition] = checkpoint.resume.offset if checkpoint else 0
    disk_is_short = retention.free_disk_bytes(database) < RESERVE_BYTES
    while retention.is_too_large(database, max_bytes) and retention.remove_oldest(
        database, needed_from, bus.clock.now()
    ):
        await bus.clock.sleep(0)
    if disk_is_short:
        return "the disk is nearly full, so old events are removed early: free some space or enlarge the volume"
    if retention.used_bytes(database) > max_bytes:
        return f"what is still needed takes more than {max_bytes // MB} MB: raise state_max_mb"
    return None
