"""A replica's life, as a table."""

from math import inf
from typing import Literal

from msgspec import Struct

from setpoint_schemas.messages import Notice
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.values import MAX_COUNT, Market

Report = Literal["starting", "ready", "unready", "failed", "stopped"]
Cause = Report | Literal["start", "stop", "refused", "vanished"]
Leaving = Notice | Literal["duplicate", "renumber", "pool_changed"]

LIVE: tuple[ReplicaState, ...] = ("requested", "starting", "ready", "unready", "stopping")
ENDS: tuple[Cause, ...] = ("failed", "stopped", "vanished")

# A pair that is not listed changes nothing. So a late `ready` cannot revive a replica that was told to stop.
MOVES: dict[tuple[ReplicaState, Cause], ReplicaState | Literal["gone"]] = {
    ("placing", "start"): "requested",
    ("placing", "stop"): "gone",
    ("requested", "starting"): "starting",
    ("requested", "unready"): "starting",  # It has never been ready, so it has all of `start_timeout`.
    ("requested", "ready"): "ready",
    ("requested", "refused"): "gone",
    ("requested", "stop"): "stopping",
    ("starting", "ready"): "ready",
    ("starting", "refused"): "gone",
    ("starting", "stop"): "stopping",
    ("ready", "unready"): "unready",
    ("ready", "starting"): "unready",
    ("ready", "stop"): "stopping",
    ("unready", "ready"): "ready",
    ("unready", "stop"): "stopping",
    **{(state, cause): "gone" for state in LIVE for cause in ENDS},
}

UNNUMBERED = MAX_COUNT + 1  # Until it has a place. Sorts last, as the first to be given up.


class Replica(Struct, array_like=True, gc=False):
    id: str
    ordinal: int
    version: str
    market: Market
    state: ReplicaState
    since: float
    asked_at: float  # When it was last told to start or to stop.
    reason: str | None  # Why that was. None for one that was adopted and has been told nothing.
    command: str | None = None  # Until it is ready, or gone.
    seen_ts: float = inf  # Of the first report or inventory that named it, by the actuator's clock.
    leaving: Leaving | None = None
    deletion_cost: float = 0.0

    @property
    def seen(self) -> bool:
        return self.seen_ts < inf

    @property
    def doomed(self) -> bool:
        """Its instance is going, so its end says nothing about its version."""
        return self.leaving in ("evicted", "interrupted", "gone")

    @property
    def waiting_since(self) -> float:
        return self.since if self.state == "unready" else self.asked_at
