"""The life of an instance, as one table. The diagram in the docs is drawn from it."""

from typing import Literal

from setpoint_schemas.values import InstanceState

Cause = Literal["asked", "pending", "running", "failed", "timeout", "unwanted", "drained", "retry", "gone"]

MOVES: dict[tuple[InstanceState, Cause], InstanceState] = {
    ("queued", "asked"): "requested",
    ("queued", "unwanted"): "terminated",
    ("requested", "pending"): "allocated",
    ("requested", "failed"): "allocation_failed",
    ("requested", "timeout"): "allocation_failed",
    ("requested", "unwanted"): "terminating",  # A request cannot be taken back: it is ended when it arrives.
    ("requested", "gone"): "terminated",
    ("allocated", "running"): "running",
    ("allocated", "timeout"): "terminating",
    ("allocated", "unwanted"): "terminating",
    ("allocated", "drained"): "terminating",
    ("allocated", "gone"): "terminated",
    ("running", "unwanted"): "draining",
    ("running", "drained"): "terminating",
    ("running", "gone"): "terminated",
    ("draining", "drained"): "terminating",
    ("draining", "timeout"): "terminating",
    ("draining", "gone"): "terminated",
    ("terminating", "failed"): "termination_failed",
    ("terminating", "timeout"): "termination_failed",
    ("terminating", "gone"): "terminated",
    ("termination_failed", "retry"): "terminating",
    ("termination_failed", "gone"): "terminated",
}

# The setting that bounds each wait for the cloud. `queued` waits only for `requested`, which is bounded.
TIMEOUTS: dict[InstanceState, str] = {
    "requested": "request_timeout",
    "allocated": "boot_timeout",
    "draining": "drain_timeout",
    "terminating": "terminate_timeout",
    "termination_failed": "terminate_timeout",
}

# The states in which an instance offers room, each with its number of steps from `running`.
STAYING: dict[InstanceState, int] = {"running": 0, "allocated": 1, "requested": 2, "queued": 3}

FINAL: frozenset[InstanceState] = frozenset(MOVES.values()) - {state for state, _ in MOVES}
