"""The store: a head for each partition, and its owners' snapshots and summaries."""

from collections.abc import Mapping
from pathlib import Path

from setpoint_adapters.sqlite.database import Database, is_locked
from setpoint_adapters.sqlite.retention import MB, RESERVE_BYTES, room_bytes, used_bytes
from setpoint_schemas.ports import Commit, Fenced, Finding, Lease, Stored


class SqliteStore:
    """The `Store` port, on the state file.

    A commit waits for the disk. The log shares the file, so the events behind a commit are then on disk too.
    """

    def __init__(self, folder: Path, prefix: str) -> None:
        self._database = Database(folder, prefix, sync=True)

    async def acquire(self, lease: Lease) -> Stored:
        with self._database.transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO heads (partition, fence) VALUES (?, '')", [lease.partition])
            connection.execute("UPDATE heads SET fence = ? WHERE partition = ?", [lease.token, lease.partition])
            [(number, checkpoint, outbox)] = self._database.query(
                "SELECT number, checkpoint, outbox FROM heads WHERE partition = ?", lease.partition
            )
            snapshots = self._database.query("SELECT owner, value FROM snapshots WHERE partition = ?", lease.partition)
        return Stored(number=number, checkpoint=checkpoint, outbox=outbox, snapshots=dict(snapshots))

    async def commit(self, lease: Lease, commit: Commit) -> None:
        with self._database.transaction() as connection:
            if self._number(lease, commit.number - 1, commit.number) == commit.number:
                return
            connection.execute(
                "UPDATE heads SET number = ?, checkpoint = ?, outbox = ? WHERE partition = ?",
                [commit.number, commit.checkpoint, commit.outbox, lease.partition],
            )
            for table, values in ("snapshots", commit.snapshots), ("summaries", commit.summaries):
                connection.executemany(
                    f"INSERT INTO {table} VALUES (?, ?, ?)"
                    " ON CONFLICT (partition, owner) DO UPDATE SET value = excluded.value",
                    [(lease.partition, owner, value) for owner, value in values.items()],
                )
                connection.executemany(
                    f"DELETE FROM {table} WHERE partition = ? AND owner = ?",
                    [(lease.partition, owner) for owner in commit.removed],
                )

    async def trim(self, lease: Lease, number: int) -> None:
        with self._database.transaction() as connection:
            self._number(lease, number)
            connection.execute("UPDATE heads SET outbox = NULL WHERE partition = ?", [lease.partition])

    async def checkpoint(self, partition: int) -> bytes | None:
        checkpoint: bytes | None = self._database.value("SELECT checkpoint FROM heads WHERE partition = ?", partition)
        return checkpoint

    async def snapshot(self, partition: int, owner: str) -> bytes | None:
        snapshot: bytes | None = self._database.value(
            "SELECT value FROM snapshots WHERE partition = ? AND owner = ?", partition, owner
        )
        return snapshot

    async def summaries(self, partition: int) -> Mapping[str, bytes]:
        return dict(self._database.query("SELECT owner, value FROM summaries WHERE partition = ?", partition))

    async def findings(self) -> list[Finding]:
        """Checks the disk, and that a process uses the folder."""
        folder, used_mb, room = self._database.folder, used_bytes(self._database) // MB, room_bytes(self._database)
        sizes = f"{used_mb} MB are used, and the disk has room for {room // MB} MB more"
        return [
            Finding(str(folder), "ok", sizes)
            if room >= 2 * RESERVE_BYTES
            else Finding(str(folder), "warning", sizes, "free some space or enlarge the volume"),
            Finding("worker", "ok", "`setpoint run` is running")
            if is_locked(folder)
            else Finding("worker", "error", "nothing is running", "start `setpoint run` with the same --state"),
        ]

    async def aclose(self) -> None:
        self._database.close()

    def _number(self, lease: Lease, *expected: int) -> int:
        """Returns the number of the last commit. Raises `Fenced` unless the lease holds and the number is expected."""
        number: int | None = self._database.value(
            "SELECT number FROM heads WHERE partition = ? AND fence = ?", lease.partition, lease.token
        )
        if number is None or number not in expected:
            raise Fenced(f"partition {lease.partition} is not as this worker left it")
        return number
