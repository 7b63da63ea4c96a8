"""The log and the store in one SQLite file, for `setpoint run`.

One process holds the folder's lock. It alone creates the file, joins consumer groups and removes old records. Any
other process on that machine may read the file and append records, which is how the other commands work.
"""

from setpoint_adapters.sqlite.database import FILE_NAME, Database, Moved, exclusively
from setpoint_adapters.sqlite.log import SqliteLog
from setpoint_adapters.sqlite.store import SqliteStore

__all__ = ["FILE_NAME", "Database", "Moved", "SqliteLog", "SqliteStore", "exclusively"]
