"""Keeps the file within its size by removing the oldest records. New records reuse their pages."""

import shutil
from collections.abc import Mapping

from setpoint_adapters.sqlite.database import Database
from setpoint_adapters.sqlite.log import held_offsets

MB = 1024 * 1024
RESERVE_BYTES = 32 * MB  # With less room than this on the disk, the file stops growing as if it had reached its size.
MIN_AGE_S = 60.0  # A younger record stays, because the actuator or a command may not have read it yet.
COMPACTION_LAG_S = 3600.0  # As in Kafka, an outdated spec that is written late has this long to be repaired.
RECORDS_PER_STEP = 1000


def used_bytes(database: Database) -> int:
    return _page_bytes(database, "page_count") - _page_bytes(database, "freelist_count")


def free_disk_bytes(database: Database) -> int:
    return shutil.disk_usage(database.folder).free


def room_bytes(database: Database) -> int:
    """Returns how much more can be stored: the disk's free space, and the free pages of the file."""
    return free_disk_bytes(database) + _page_bytes(database, "freelist_count")


def is_too_large(database: Database, max_bytes: int) -> bool:
    return used_bytes(database) > max_bytes or room_bytes(database) < RESERVE_BYTES


def remove_oldest(database: Database, needed_from: Mapping[tuple[str, int], int], now: float) -> int:
    """Removes a few of the oldest records, so that all topics reach back equally far. Returns how many.

    `needed_from` has, by topic and partition, an offset from which every record stays.
    """
    with database.transaction() as connection:
        stops = {}
        for partition_id, topic, number in database.query(
            "SELECT id, topic, number FROM partitions WHERE NOT compacted"
        ):
            held = held_offsets(database, partition_id)
            stop = min(held.start + RECORDS_PER_STEP, held.stop - 1, needed_from.get((topic, number), held.stop))
            if stop > held.start:
                stops[partition_id] = stop
        newest = "SELECT max(timestamp) FROM records WHERE partition_id = ? AND offset < ?"
        until_ms = min([(now - MIN_AGE_S) * 1000, *(database.value(newest, *each) for each in stops.items())])
        return sum(
            connection.execute(
                "DELETE FROM records WHERE partition_id = ?1 AND offset <="
                " (SELECT max(offset) FROM records WHERE partition_id = ?1 AND offset < ?2 AND timestamp <= ?3)",
                [partition_id, stop, until_ms],
            ).rowcount
            for partition_id, stop in stops.items()
        )


def compact(database: Database, now: float) -> None:
    """Removes the old records of compacted topics that a later record with the same key has replaced."""
    for (partition_id,) in database.query("SELECT id FROM partitions WHERE compacted"):
        database.query(
            "DELETE FROM records WHERE partition_id = ?1 AND timestamp < ?2 AND offset NOT IN"
            " (SELECT max(offset) FROM records WHERE partition_id = ?1 AND timestamp < ?2 GROUP BY key)",
            partition_id,
            (now - COMPACTION_LAG_S) * 1000,
        )


def _page_bytes(database: Database, pragma: str) -> int:
    return int(database.value(f"PRAGMA {pragma}") * database.value("PRAGMA page_size"))
