"""What producers, actuators and operators tell Setpoint."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from setpoint_schemas.accepted import Manager
from setpoint_schemas.commands import Place
from setpoint_schemas.convert import convert
from setpoint_schemas.errors import Refused
from setpoint_schemas.spec_parser import owner_field
from setpoint_schemas.values import (
    MAX_GAUGES,
    Count,
    Id,
    Market,
    Name,
    Opaque,
    Resources,
    Sample,
    Seq,
    Timestamp,
    doc,
)


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    ts: Annotated[Timestamp, doc("When it happened, by the producer's clock.")]
    id: Annotated[Id | None, doc("Two events with one id count once.")] = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def owner(self) -> str | None:
        """The app or pool that it belongs to, which is also its Kafka key."""
        return None

    @property
    def from_worker(self) -> bool:
        """Whether Setpoint wrote it for itself."""
        return False


class DeploymentEvent(Event, frozen=True, kw_only=True):
    app: Name
    deployment: Name

    @property
    def owner(self) -> str:
        return self.app


class PoolEvent(Event, frozen=True, kw_only=True):
    pool: Name

    @property
    def owner(self) -> str:
        return self.pool


class _EitherEvent(Event, frozen=True, kw_only=True):
    app: Name | None = None
    pool: Name | None = None

    def __post_init__(self) -> None:
        if (self.app is None) == (self.pool is None):
            raise ValueError("needs exactly one of `app` and `pool`")

    @property
    def owner(self) -> str:
        return self.app or self.pool or ""


class ActuatorEvent(_EitherEvent, frozen=True, kw_only=True):
    """About a deployment or a pool, whichever the actuator acts on."""

    deployment: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.app is not None and self.deployment is None:
            raise ValueError("deployment: this field is required with `app`")


_ManagedBy = Annotated[Manager | None, doc("The `name` and `revision` of the custom resource that sends it.")]
_Force = Annotated[bool, doc("Go ahead though a custom resource owns the spec.")]


class Apply(Event, frozen=True, kw_only=True, tag="apply"):
    """Create or replace an app or a pool."""

    spec: Annotated[Opaque, doc("The spec, as written.")]
    managed_by: _ManagedBy = None
    force: _Force = False

    @property
    def owner(self) -> str:
        field = owner_field(self.spec)
        try:
            return convert(self.spec[field], Name)
        except Refused as error:
            raise Refused(f"{field}: {error}") from None


class Delete(_EitherEvent, frozen=True, kw_only=True, tag="delete"):
    """Stop the replicas or instances that Setpoint started, then forget the owner."""

    managed_by: _ManagedBy = None
    force: _Force = False


class Pin(DeploymentEvent, frozen=True, kw_only=True, tag="pin"):
    """Hold the target by hand, over bounds, schedules and later applies."""

    replicas: Annotated[Count | None, doc("The target. Null lifts the pin.")]
    until: Annotated[Timestamp | None, doc("When it lifts by itself.")] = None


class RolloutRetry(DeploymentEvent, frozen=True, kw_only=True, tag="rollout.retry"):
    """Try a version that was rolled back once more."""


class Metric(DeploymentEvent, frozen=True, kw_only=True, gc=False, tag="metric"):
    """One source's share of a deployment's traffic. It replaces that source's last report."""

    source: Annotated[Id, doc("Who measured it.")]
    kind: Annotated[
        Literal["gateway", "replica"], doc("`gateway` or `replica`. A source with a replica's id is a replica.")
    ] = "gateway"
    ongoing: Annotated[Sample | None, doc("Requests being served now.")] = None
    queued: Annotated[Sample | None, doc("Requests waiting now.")] = None
    requests: Annotated[Sample | None, doc("Arrivals so far: a counter that may reset.")] = None
    late: Annotated[Sample | None, doc("Requests that passed `max_ttft`, or else `max_wait`: a counter.")] = None
    gauges: Annotated[Annotated[dict[Id, Sample], Meta(max_length=MAX_GAUGES)] | None, doc("Named numbers.")] = None
    started: Annotated[Sample | None, doc("Requests that have had their first token: a counter.")] = None
    finished: Annotated[Sample | None, doc("Requests that have ended: a counter.")] = None
    slow: Annotated[Sample | None, doc("Requests whose mean time for a token passed `max_tpot`: a counter.")] = None
    prompt_tokens: Annotated[Sample | None, doc("Tokens read: a counter.")] = None
    output_tokens: Annotated[Sample | None, doc("Tokens generated: a counter.")] = None
    ttft_seconds: Annotated[Sample | None, doc("The sum, over `started`, of the time to the first token.")] = None
    itl_seconds: Annotated[Sample | None, doc("The sum of all the gaps between one token and the next.")] = None
    gone: Annotated[bool, doc("This source has ended, and nothing of it counts any more.")] = False


# The counters of a metric besides `requests` and `late`. One that is named here reaches policies as a rate.
SERVING_COUNTERS = ("started", "finished", "slow", "prompt_tokens", "output_tokens", "ttft_seconds", "itl_seconds")


class ScaleObserved(DeploymentEvent, frozen=True, kw_only=True, tag="scale.observed"):
    """What the platform runs for a deployment under `control: count`."""

    replicas: Annotated[Count, doc("The count that it is set to.")]
    ready: Annotated[Count, doc("How many can serve.")]
    unschedulable: Annotated[Count, doc("How many the platform has no room for.")] = 0
    message: Annotated[str | None, doc("Why it has no room, in the platform's words.")] = None


class ReplicaStatus(DeploymentEvent, frozen=True, kw_only=True, tag="replica.status"):
    """The state of one replica. An unknown live one is adopted."""

    replica: Annotated[Id, doc("Its id.")]
    status: Annotated[Literal["starting", "ready", "unready", "failed", "stopped"], doc("Its state.")]
    version: Annotated[Id | None, doc("The version that it runs.")] = None
    ordinal: Annotated[Count | None, doc("Its ordinal.")] = None
    deletion_cost: Annotated[
        Annotated[float, Meta(ge=-1e18, le=1e18)] | None, doc("A scale-down takes the lowest first.")
    ] = None
    placement: Annotated[
        Annotated[list[Place], Meta(max_length=4096)] | None,
        doc("As in its `replica.start`. It tells the pool where an adopted replica is."),
    ] = None
    unschedulable: Annotated[bool | Count, doc("True, or 1, while the platform has no room for it.")] = False
    message: Annotated[str | None, doc("Why it has no room or has failed, in the platform's words.")] = None
    platform_name: Annotated[Id | None, doc("What the platform calls it, such as the name of its Pod.")] = None


class ConfigObserved(DeploymentEvent, frozen=True, kw_only=True, tag="config.observed"):
    """The settings that the serving backend reports."""

    config: Annotated[Opaque, doc("All of them.")]
    busy: Annotated[bool, doc("It is applying a change.")] = False


class CommandResult(ActuatorEvent, frozen=True, kw_only=True, tag="command.result"):
    """The outcome of a command: always for `config.update`, otherwise on failure."""

    command: Annotated[Id, doc("The command's id.")]
    error: Annotated[str | None, doc("Why it failed.")] = None


class ObserveResult(ActuatorEvent, frozen=True, kw_only=True, tag="observe.result"):
    """The outcome of a look at a deployment or a pool: with each failure or warning, and with the first success."""

    error: Annotated[str | None, doc("What could not be seen, and why. It shows as `ObserveFailed`.")] = None
    drain_warning: Annotated[
        str | None, doc("Why stopping a replica would cut requests off. It shows as `WillNotDrain`.")
    ] = None


class Bundle(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Room that must be found on one instance, `count` times over."""

    resources: Annotated[Resources, doc("What one needs.")]
    count: Annotated[Count, doc("How many.")]
    market: Annotated[Market | None, doc("Left out, either will do.")] = None


class Demand(PoolEvent, frozen=True, kw_only=True, tag="demand"):
    """All that one requester needs from the pool. It replaces that requester's last demand."""

    requester: Annotated[Id, doc("Who asks.")]
    bundles: Annotated[list[Bundle], Meta(max_length=10_000), doc("Empty withdraws the demand.")]
    seq: Annotated[Seq | None, doc("Set by Setpoint on a deployment's own demand, to order it.")] = None

    @property
    def from_worker(self) -> bool:
        return self.seq is not None


class CapacityObserved(PoolEvent, frozen=True, kw_only=True, tag="capacity.observed"):
    """What a fixed pool with a `node_selector` has to divide."""

    capacity: Annotated[Resources, doc("What its Nodes offer, less what work from outside the pool takes.")]


class InstanceStatus(PoolEvent, frozen=True, kw_only=True, tag="instance.status"):
    """The state of one instance. An unknown live one is adopted."""

    cloud_id: Annotated[Id, doc("The provider's id for it.")]
    node_type: Annotated[Name, doc("Its type in the pool.")]
    status: Annotated[
        Literal["pending", "running", "interrupted", "drained", "terminated"],
        doc("`interrupted` means that it is about to be reclaimed."),
    ]
    request_id: Annotated[Id | None, doc("The request that launched it.")] = None
    busy: Annotated[bool | None, doc("It runs work that Setpoint did not place.")] = None


class LaunchFailed(PoolEvent, frozen=True, kw_only=True, tag="launch.failed"):
    """Some of a request's instances of one type will not come."""

    request_id: Annotated[Id, doc("From the `instance.launch`.")]
    node_type: Annotated[Name, doc("The type that failed.")]
    count: Annotated[Count | None, doc("How many. Left out, all that are still awaited.")] = None
    code: Annotated[Id, doc("The provider's error code.")]
    message: Annotated[str | None, doc("The provider's explanation.")] = None


class TerminateFailed(PoolEvent, frozen=True, kw_only=True, tag="terminate.failed"):
    """The provider did not terminate an instance."""

    cloud_id: Annotated[Id, doc("The provider's id for it.")]
    code: Annotated[Id, doc("The provider's error code.")]
    message: Annotated[str | None, doc("The provider's explanation.")] = None


class Inventory(ActuatorEvent, frozen=True, kw_only=True, tag="inventory"):
    """Every live replica or instance that the actuator sees. One missing from two in a row is gone."""

    ids: Annotated[list[Id], doc("Replica ids or cloud ids.")]
    page: Annotated[Count, doc("Counted from 0. The pages of one inventory share its `ts`.")] = 0
    pages: Annotated[int, Meta(ge=1, le=100), doc("How many pages it has.")] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.page >= self.pages:
            raise ValueError(f"page: counted from 0, so it must be below pages ({self.pages}), got {self.page}")
