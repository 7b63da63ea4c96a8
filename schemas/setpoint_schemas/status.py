"""The status document of an app. It keeps what is wanted apart from what has been seen."""

from msgspec import Struct

from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.replica_status import ConfigStatus, FleetStatus
from setpoint_schemas.values import Control, Mode


class Decision(Struct, frozen=True):
    """One change of the target."""

    ts: float
    replicas: int
    previous: int | None
    reason: str
    detail: str


class GoalStatus(Struct, frozen=True, kw_only=True):
    """`target` is null until there is one. The bounds are those in force, schedules included."""

    target: int | None
    min_replicas: int
    max_replicas: int
    overprovision: int
    limited_by: str | None
    advice: str | None


class Fact(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an actuator has reported. Null is unknown. The platform has no room for the `unschedulable` replicas."""

    replicas: int | None
    ready: int | None
    observed_at: float | None
    unschedulable: int = 0


class Inputs(Struct, frozen=True, kw_only=True):
    """What the policy last acted on. Null was not measured."""

    load: float | None = None
    ongoing: float | None = None
    queued: float | None = None
    rate: float | None = None
    late_rate: float | None = None
    gauges: dict[str, float] = {}  # Sums over the sources, but for `kv_cache`, which is their mean.
    silent_replicas: int = 0
    fresh_sources: int
    stale_sources: int
    heard_at: float | None


class Learned(Struct, frozen=True, kw_only=True):
    """What the predictive policy has measured. Null is unknown, as the last five are where no source counts tokens."""

    on_time: float | None  # The share of about the last day's requests.
    startup: float
    replica_rps: float | None  # What one replica serves within the level, at the present lengths.
    safe_load: float | None
    step_seconds: float | None
    prompt_token_seconds: float | None
    output_token_seconds: float | None
    full_cache_seconds: float | None


class DeploymentStatus(Struct, frozen=True, kw_only=True):
    mode: Mode
    control: Control
    policy: str
    pool: str | None
    retiring: bool
    goal: GoalStatus
    fact: Fact
    inputs: Inputs
    conditions: list[Condition]
    waiting: list[Wait]
    decisions: list[Decision]
    fleet: FleetStatus | None
    config: ConfigStatus | None
    learned: Learned | None = None


class AppStatus(Struct, frozen=True, kw_only=True, tag_field="kind", tag="app"):
    """`conditions` gathers those of all its deployments."""

    app: str
    as_of: float
    deleting: bool
    conditions: list[Condition]
    deployments: dict[str, DeploymentStatus]


class TrendPoint(Struct, frozen=True, array_like=True):
    ts: float
    load: float | None
    rate: float | None
    target: int | None
    ready: int | None


Status = AppStatus | PoolStatus
