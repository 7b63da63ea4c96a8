"""One replica: its id, its record, and the table of its transitions."""

import re
import string
from math import inf
from typing import Literal

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint_schemas.messages import Notice
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.values import MAX_COUNT, Market

Trigger = Literal[
    "unschedulable", "starting", "ready", "unready", "failed", "stopped", "start", "stop", "refused", "vanished"
]
Leaving = Notice | Literal["duplicate", "renumber", "pool_changed"]  # Why a replica is to be replaced.

LIVE: tuple[ReplicaState, ...] = ("requested", "unschedulable", "starting", "ready", "unready", "stopping")
ENDS: tuple[Trigger, ...] = ("failed", "stopped", "vanished")

# A pair that is not listed changes nothing. So a late `ready` cannot revive a replica that was told to stop.
TRANSITIONS: dict[tuple[ReplicaState, Trigger], ReplicaState | Literal["gone"]] = {
    ("placing", "start"): "requested",
    ("placing", "stop"): "gone",
    ("requested", "starting"): "starting",
    ("requested", "unready"): "starting",  # A replica that has never been ready has all of `start_timeout`.
    ("requested", "ready"): "ready",
    ("requested", "refused"): "gone",
    ("requested", "stop"): "stopping",
    ("unschedulable", "starting"): "starting",
    ("unschedulable", "unready"): "starting",
    ("unschedulable", "ready"): "ready",
    ("unschedulable", "refused"): "gone",
    ("unschedulable", "stop"): "stopping",
    ("starting", "ready"): "ready",
    ("starting", "refused"): "gone",
    ("starting", "stop"): "stopping",
    ("ready", "unready"): "unready",
    ("ready", "starting"): "unready",
    ("ready", "stop"): "stopping",
    ("unready", "ready"): "ready",
    ("unready", "stop"): "stopping",
    **{(state, "unschedulable"): "unschedulable" for state in ("requested", "starting", "ready", "unready")},
    **{(state, trigger): "gone" for state in LIVE for trigger in ENDS},
}

UNNUMBERED = MAX_COUNT + 1  # The ordinal of a replica with no place yet. It sorts last, so it is given up first.

_ID_DIGITS = string.digits + string.ascii_lowercase
_ID_WIDTH = 10
_ID_SUFFIX = re.compile(rf"[{_ID_DIGITS}]{{{_ID_WIDTH},}}")


class Replica(Struct, array_like=True, gc=False, rename=stored_names.REPLICA):
    """One replica, from the moment it is wanted until it has ended."""

    id: str
    ordinal: int
    version: str
    market: Market
    state: ReplicaState
    since: float
    commanded_at: float  # When the replica was last told to start or to stop, or was given the room that it lacked.
    reason: str | None  # That command's reason. None for an adopted replica that has been told nothing.
    command: str | None = None  # The id of the start command, until the replica is ready or is told to stop.
    seen_ts: float = inf  # The `ts` of the first report or inventory that named the replica.
    leaving: Leaving | None = None
    deletion_cost: float = 0.0
    platform_name: str | None = None

    @property
    def seen(self) -> bool:
        return self.seen_ts < inf

    @property
    def node_terminating(self) -> bool:
        """Whether the replica's instance is going away, so that the replica's end says nothing about its version."""
        return self.leaving in ("evicted", "interrupted", "gone")

    @property
    def waiting_since(self) -> float:
        """When the time limit of the present state began to run."""
        return self.since if self.state == "unready" else self.commanded_at


def replica_id(app: str, deployment: str, seq: int) -> str:
    """An id such as `chat-llm-hef3k2m9x1`. The suffix is the owner's next sequence number in base 36."""
    digits = ""
    while seq or len(digits) < _ID_WIDTH:
        seq, digit = divmod(seq, len(_ID_DIGITS))
        digits = _ID_DIGITS[digit] + digits
    return f"{app}-{deployment}-{digits}"


def is_own_id(app: str, deployment: str, replica: str) -> bool:
    """Whether Setpoint started this replica. The id tells, even of one that is adopted after the state was lost."""
    stem, _, suffix = replica.rpartition("-")
    return stem == f"{app}-{deployment}" and _ID_SUFFIX.fullmatch(suffix) is not None
