"""The status of a deployment's managed replicas and of its backend's config."""

from typing import Literal

from msgspec import Struct

from setpoint_schemas.values import Market

ReplicaState = Literal["placing", "requested", "unschedulable", "starting", "ready", "unready", "stopping"]
RolloutPhase = Literal["rolling", "renumbering", "partitioned", "rolling_back", "rolled_back"]


class ReplicaRow(Struct, frozen=True, kw_only=True):
    """`ordinal` is null until it has a place. `leaving` says why it is being replaced, if not for its version."""

    replica: str
    ordinal: int | None
    version: str
    state: ReplicaState
    since: float
    market: Market
    leaving: str | None
    platform_name: str | None = None  # Such as the name of its Pod.


class ReplicaFailure(Struct, frozen=True, kw_only=True):
    """`cause` is `failed`, `refused`, `start_timeout`, `unready`, `stopped`, `vanished` or `instance_lost`."""

    ts: float
    replica: str
    version: str
    cause: str
    message: str | None = None


class RolloutStatus(Struct, frozen=True, kw_only=True):
    """`updated` and `ready` count replicas of the version in force. `held` are kept back by the partition."""

    phase: RolloutPhase
    since: float
    updated: int
    ready: int
    outdated: int
    held: int
    failures: int


class FleetStatus(Struct, frozen=True, kw_only=True):
    """`version` is the one in force: the spec's, or `last_good` after a rollback.

    `replicas` is in order of ordinal. Of a large fleet it lists 200, first choosing those that are not simply ready.
    """

    version: str | None
    last_good: str | None = None
    states: dict[ReplicaState, int] = {}
    versions: dict[str, int] = {}
    rollout: RolloutStatus | None = None
    replicas: list[ReplicaRow] = []
    unlisted: int = 0
    failures: list[ReplicaFailure] = []


class ConfigStatus(Struct, frozen=True, kw_only=True):
    """`in_step` is null until the backend has reported. `differing` names up to 20 paths, never their values."""

    in_step: bool | None
    differing: list[str] = []
    busy: bool = False
    observed_at: float | None = None
