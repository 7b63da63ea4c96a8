"""The status document of a pool. It keeps what is wanted apart from what has been seen."""

from msgspec import Struct

from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.values import InstanceState, Market, Mode


class LaunchError(Struct):
    """All the failures of one node type in one request."""

    request_id: str
    node_type: str
    count: int
    codes: list[str]
    message: str | None
    at: float


class BackoffStatus(Struct, frozen=True):
    """A type is not launched before `until`. Until `shunned_until` it is a last resort, having been reclaimed."""

    node_type: str
    code: str
    failures: int
    until: float | None
    shunned_until: float | None


class PoolGoal(Struct, frozen=True, kw_only=True):
    """What is asked for, and the instances that are meant to stay, those on their way included."""

    demand: dict[str, float]
    unmet: dict[str, float]
    replicas: int
    waiting_replicas: int
    instances: int
    hourly_cost: float
    max_instances: int
    max_hourly_cost: float | None


class PoolFact(Struct, frozen=True, kw_only=True):
    """What an actuator has reported. `capacity` and `used` are those of running instances. Null is unknown."""

    instances: int | None
    running: int | None
    hourly_cost: float | None
    capacity: dict[str, float]
    used: dict[str, float]
    observed_at: float | None


class NodeTypeStatus(Struct, frozen=True, kw_only=True):
    market: Market | None  # Null for a type that the spec does not have.
    hourly_cost: float
    states: dict[InstanceState, int]


class InstanceSummary(Struct, frozen=True, kw_only=True):
    instance: str
    node_type: str
    state: InstanceState
    since: float
    cloud_id: str | None
    request_id: str | None
    busy: bool
    notice: str | None
    code: str | None
    replicas: int
    used: dict[str, float]


class Share(Struct, frozen=True, kw_only=True):
    """What one deployment wants of its pool, and gets. The counts are replicas."""

    deployment: str  # As `app/deployment`.
    priority: int
    weight: float
    resources: dict[str, float]  # Of one replica.
    pinned: bool
    minimum: int
    wanted: int
    granted: int | None  # Null is no limit. In shadow mode, what the pool would grant.
    held: int
    reason: str


class Division(Struct, frozen=True, kw_only=True):
    """How a pool is divided. `shares` is cut short in a large pool, with those that lack room first."""

    fixed: bool
    capacity: dict[str, float]
    wanted: dict[str, float]
    granted: dict[str, float]
    deployments: int
    shares: list[Share]


class PoolStatus(Struct, frozen=True, kw_only=True, tag_field="kind", tag="pool"):
    """`instances` is cut short in a large pool, with those in motion first. The rest is always whole."""

    pool: str
    as_of: float
    mode: Mode
    deleting: bool
    goal: PoolGoal
    fact: PoolFact
    states: dict[InstanceState, int]
    node_types: dict[str, NodeTypeStatus]
    instances: list[InstanceSummary]
    cloud_ids: dict[str, str]  # Every live instance, with its node type.
    would_launch: dict[str, int]
    backoffs: list[BackoffStatus]
    launch_errors: list[LaunchError]
    conditions: list[Condition]
    waiting: list[Wait]
    division: Division | None = None  # Of a fixed pool, and of an elastic one whose deployments differ in priority.

    @property
    def fixed(self) -> bool:
        return self.division is not None and self.division.fixed
