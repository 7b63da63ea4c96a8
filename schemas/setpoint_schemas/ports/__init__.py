"""The interfaces that adapters implement: a log, a store, a clock and, in `ports.platform`, a platform.

Every call that reaches a server takes bounded time, and raises `Unreachable` when it is worth trying again. A write
that raised may still take effect. An error that no retry can fix, such as a wrong password, is `Refused`.
"""

from setpoint_schemas.ports.clock import Clock
from setpoint_schemas.ports.log import (
    Batches,
    Consumer,
    Headers,
    Log,
    Member,
    OffsetLost,
    Outgoing,
    Reader,
    Record,
    Topic,
)
from setpoint_schemas.ports.servers import Finding, Unreachable
from setpoint_schemas.ports.store import Commit, Fenced, Lease, Store, Stored

__all__ = [
    "Batches",
    "Clock",
    "Commit",
    "Consumer",
    "Fenced",
    "Finding",
    "Headers",
    "Lease",
    "Log",
    "Member",
    "OffsetLost",
    "Outgoing",
    "Reader",
    "Record",
    "Store",
    "Stored",
    "Topic",
    "Unreachable",
]
