"""The state folder: its lock, its one file, and a connection whose errors say what to do."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

FILE_NAME = "setpoint.db"
LAYOUT = 1
APPLICATION_ID = int.from_bytes(b"Setp")
BUSY_TIMEOUT_S = 5.0
MAX_JOURNAL_BYTES = 8 * 1024 * 1024

_NO_SPACE = "free some space or enlarge the volume. Nothing stored is lost, and `setpoint run` then carries on"
_DAMAGED = "the file is damaged or is not Setpoint's; restore a backup, or move the folder away and apply the specs"


class Moved(Refused):
    """The state has been migrated, and the folder is of no more use."""

    def __init__(self, folder: Path, destination: str) -> None:
        super().__init__(f"the state in {folder} has moved to {destination}; use that, and delete this folder")
        self.destination = destination


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Holds the folder's lock. The kernel releases it however the process ends, so no stale lock is ever left."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Refused(f"cannot keep state in {folder}: {cause}; choose another folder with --state") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(
                f"a `setpoint run` is already using {folder}; stop it first, or name another folder"
            ) from None
        yield


def is_locked(folder: Path) -> bool:
    try:
        with exclusively(folder):
            return False
    except Refused:
        return True


class Database:
    """One connection, for one thread. Calls block, for well under a millisecond unless they wait for the disk.

    Every transaction survives the death of the process. With `sync`, each also waits for the disk, and thereby makes
    every earlier transaction of any connection survive a power cut.
    """

    def __init__(self, folder: Path, prefix: str, *, sync: bool = False) -> None:
        self.folder = folder
        if not (folder / FILE_NAME).is_file():
            raise _no_state(folder)
        with _translated(folder):
            self._connection = _connect(folder)
        try:
            self._check(prefix)
            self.query(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self.query(f"PRAGMA journal_size_limit = {MAX_JOURNAL_BYTES}")
            self.query("PRAGMA temp_store = MEMORY")  # A container may have no temporary folder that it can write.
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(folder: Path, prefix: str) -> None:
        """Creates the file unless it has tables already. The caller holds the lock."""
        schema = files(__package__).joinpath("schema.sql").read_text()
        with _translated(folder), closing(_connect(folder)) as connection:
            if connection.execute("SELECT 1 FROM sqlite_master").fetchall():
                return
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            connection.executescript(
                f"BEGIN; {schema}\nPRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {LAYOUT};"
            )
            connection.execute("INSERT INTO meta VALUES ('prefix', ?)", [prefix])
            connection.execute("COMMIT")

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with _translated(self.folder):
            return self._connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        rows = self.query(sql, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def cursor(self, sql: str, *parameters: object) -> Iterator[sqlite3.Cursor]:
        """Runs a query whose rows need not all be read."""
        with _translated(self.folder), closing(self._connection.execute(sql, parameters)) as cursor:
            yield cursor

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Writes all or nothing. The caller must not await inside, because other writers wait meanwhile."""
        with _translated(self.folder), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def mark_moved(self, destination: str) -> None:
        """Retires the file, so that it cannot decide against the installation that has taken over from it."""
        self.query("INSERT OR REPLACE INTO meta VALUES ('moved_to', ?)", destination)

    def close(self) -> None:
        self._connection.close()

    def _check(self, prefix: str) -> None:
        if not self.query("SELECT 1 FROM sqlite_master"):
            raise _no_state(self.folder)
        if self.value("PRAGMA application_id") != APPLICATION_ID:
            raise Refused(f"{self.folder / FILE_NAME}: {_DAMAGED}")
        if (found := self.value("PRAGMA user_version")) > LAYOUT:
            raise Refused(f"the state in {self.folder} has layout {found}, and this release reads up to {LAYOUT}")
        meta = dict(self.query("SELECT name, value FROM meta"))
        if destination := meta.get("moved_to"):
            raise Moved(self.folder, destination)
        if meta["prefix"] != prefix:
            raise Refused(f"the state in {self.folder} has the prefix {meta['prefix']}: add --prefix {meta['prefix']}")


def _connect(folder: Path) -> sqlite3.Connection:
    return sqlite3.connect(os.fspath((folder / FILE_NAME).absolute()), BUSY_TIMEOUT_S, isolation_level=None)


def _no_state(folder: Path) -> Refused:
    return Refused(f"there is no state in {folder}: check --state, or start `setpoint run`")


@contextmanager
def _translated(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = f"the state in {folder}"
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL:
                raise Unreachable(f"the disk is full: {_NO_SPACE}", server=name) from None
            case sqlite3.SQLITE_IOERR:
                raise Unreachable(f"the disk failed, or is full or over a quota: {_NO_SPACE}", server=name) from None
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                raise Unreachable("another process keeps the file locked", server=name) from None
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                raise Refused(f"{name}: {error}; this user must be able to write the folder and its files") from None
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                raise Refused(f"{folder / FILE_NAME}: {_DAMAGED}") from None
        raise
