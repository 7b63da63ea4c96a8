"""What users ask for: apps and pools."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from setpoint_schemas.policies import AppPolicySpec, DeploymentPolicySpec
from setpoint_schemas.values import (
    MAX_DEPLOYMENTS,
    Control,
    Count,
    CountOrPercent,
    Duration,
    Id,
    Market,
    Mode,
    Name,
    Opaque,
    Period,
    Positive,
    PositiveCount,
    Priority,
    Resources,
    Sample,
    doc,
)


class _Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Schedule(_Part, frozen=True, kw_only=True):
    """Other bounds, for a while after each firing of a cron expression."""

    cron: Annotated[Id, doc("When it starts: five cron fields.")]
    end: Annotated[Id | None, doc("When it ends: five cron fields. Give this or `duration`.")] = None
    duration: Annotated[Period | None, doc("How long it lasts, in elapsed time.")] = None
    timezone: Annotated[Id, doc("An IANA zone, such as `Europe/Paris`.")] = "UTC"
    min_replicas: Annotated[Count | None, doc("Replaces the deployment's minimum.")] = None
    max_replicas: Annotated[Count | None, doc("Replaces the deployment's maximum.")] = None


class ConfigRules(_Part, frozen=True, kw_only=True):
    """How the backend treats parts of `config`. Paths are dotted, and cover all that is under them."""

    input_only: Annotated[tuple[Id, ...], doc("Never reported back, so sent on an edit and never for drift.")] = ()
    immutable: Annotated[tuple[Id, ...], doc("An apply that changes one is refused.")] = ()
    requires: Annotated[dict[Id, tuple[Id, ...]], doc("The paths that must be set whenever a path is.")] = {}
    unordered: Annotated[tuple[Id, ...], doc("Lists whose order means nothing.")] = ()


class Role(_Part, frozen=True, kw_only=True):
    """One kind of member in a replica that is a group."""

    count: Annotated[int, Meta(ge=1, le=256), doc("How many members have this role.")] = 1
    resources: Annotated[Resources, doc("What one member needs.")] = {}
    template: Annotated[Opaque, doc("Handed to the actuator.")] = {}


class Spot(_Part, frozen=True, kw_only=True):
    """Run replicas on spot instances."""

    base_on_demand: Annotated[Count, doc("This many always run on demand.")] = 0
    fallback: Annotated[bool, doc("Cover spot replicas that are not ready with on-demand ones.")] = True


class Rollout(_Part, frozen=True, kw_only=True):
    """How replicas move to a new version."""

    strategy: Annotated[Literal["rolling", "blue_green"], doc("A few at a time, or a whole new set.")] = "rolling"
    max_surge: Annotated[CountOrPercent, doc("Live replicas allowed above the target. A share rounds up.")] = 1
    max_unavailable: Annotated[CountOrPercent, doc("Ready replicas allowed below it. A share rounds down.")] = 0
    partition: Annotated[CountOrPercent, doc("Ordinals below this keep their version.")] = 0
    ordinals: Annotated[Literal["dense", "monotonic"], doc("The lowest free, or the highest plus one.")] = "dense"
    start_timeout: Annotated[Period, doc("A replica that is not ready by then has failed.")] = 1200.0
    unready_timeout: Annotated[
        Period | None, doc("So has one that stays unready this long. Left out, 5m or `start_timeout` if less.")
    ] = None
    rollback_after: Annotated[PositiveCount | None, doc("Failures before the last good version returns.")] = 3


LabelName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,252}$(?!\n)")]
Labels = Annotated[dict[LabelName, Id], Meta(max_length=16)]
_Query = Annotated[str, Meta(min_length=1, max_length=10_000)]


class PrometheusSource(_Part, frozen=True, kw_only=True):
    """Series that Prometheus has scraped. Each Pod or instance among them is one source."""

    match: Annotated[Labels, doc("The labels that its series have.")]
    mapping: Annotated[Name | None, doc("Which metrics to read, such as `envoy`. Left out: `scrape.mapping`.")] = None


class PrometheusInputs(_Part, frozen=True, kw_only=True):
    """What to read from the Prometheus that the settings name."""

    gauges: Annotated[dict[Id, _Query], Meta(max_length=16), doc("A PromQL query for each gauge, by name.")] = {}
    sources: Annotated[tuple[PrometheusSource, ...], Meta(max_length=8), doc("Gateways, or replicas.")] = ()

    def __bool__(self) -> bool:
        return bool(self.gauges or self.sources)

    def __post_init__(self) -> None:
        if taken := self.gauges.keys() & {"load", "rate"}:
            raise ValueError(f"gauges: policies have their own meaning for `{min(taken)}`; choose another name")
        if not all(each.match for each in self.sources):
            raise ValueError("sources: `match` needs a label, or it would take in other deployments' series")


class DeploymentSpec(_Part, frozen=True, kw_only=True):
    """One scaled service."""

    mode: Annotated[Mode, doc("`active`, or `shadow`: decide and show it, but send no commands.")] = "active"
    workload: Annotated[Opaque, doc("What the actuator acts on.")] = {}
    min_replicas: Annotated[Count, doc("The lowest target.")] = 1
    max_replicas: Annotated[Count, doc("The highest target, spares included.")]
    initial_replicas: Annotated[Count | None, doc("The first target. Left out, it is what already runs.")] = None
    policy: Annotated[
        DeploymentPolicySpec | None, doc("May be left out when the bounds are equal or the app has a policy.")
    ] = None
    price: Annotated[
        Positive | None, doc("The cost of a replica-hour. It makes the deployment one of the `variants`.")
    ] = None
    overprovision: Annotated[Count, doc("Spares, added after `min_replicas`.")] = 0
    stale_after: Annotated[Period, doc("A source that has been silent this long no longer counts.")] = 30.0
    prometheus: Annotated[PrometheusInputs, doc("What to read from Prometheus.")] = PrometheusInputs()
    fallback_replicas: Annotated[Count | None, doc("A floor while no source is fresh.")] = None
    schedules: Annotated[tuple[Schedule, ...], Meta(max_length=32), doc("Other bounds at set times.")] = ()
    control: Annotated[Control, doc("`count` says how many. `replicas` also starts and stops each one.")] = "count"
    pool: Annotated[Name | None, doc("Where its capacity comes from.")] = None
    resources: Annotated[Resources, doc("What one replica needs.")] = {}
    priority: Annotated[Priority, doc("When its pool is short of room, a higher one is served first.")] = 0
    weight: Annotated[Positive, doc("Its share of the pool among equal priorities.")] = 1.0
    config: Annotated[Opaque, doc("Settings of the serving backend to keep in step.")] = {}
    config_rules: Annotated[ConfigRules, doc("How the backend treats them.")] = ConfigRules()
    template: Annotated[Opaque, doc("Handed to the actuator. This and those below are for `control: replicas`.")] = {}
    version: Annotated[Id | None, doc("Left out, a hash of `template`, `roles` and `resources`.")] = None
    roles: Annotated[dict[Name, Role], Meta(max_length=16), doc("Makes each replica a group.")] = {}
    spot: Annotated[Spot | None, doc("Prefer spot instances.")] = None
    rollout: Annotated[Rollout, doc("How replicas move to a new version.")] = Rollout()


class AppSpec(_Part, frozen=True, kw_only=True):
    """Deployments that are applied, and may be scaled, together."""

    app: Annotated[Name, doc("Its name. Apps and pools share one set of names.")]
    policy: Annotated[AppPolicySpec | None, doc("`custom`, `ratio` or `variants`, over its deployments.")] = None
    deployments: Annotated[dict[Name, DeploymentSpec], Meta(max_length=MAX_DEPLOYMENTS), doc("By name.")]

    @property
    def name(self) -> str:
        return self.app


class NodeType(_Part, frozen=True, kw_only=True):
    """One kind of instance that a pool may launch."""

    resources: Annotated[Resources, doc("What one instance offers.")]
    price: Annotated[Sample, doc("The cost of an instance-hour.")]
    min: Annotated[Count, doc("Keep this many, even when idle.")] = 0
    max: Annotated[Count | None, doc("Never have more.")] = None
    market: Annotated[Market, doc("How it is bought.")] = "on_demand"
    template: Annotated[Opaque, doc("Handed to the actuator.")] = {}


class PoolSpec(_Part, frozen=True, kw_only=True):
    """Cloud instances, bought as demand needs them."""

    pool: Annotated[Name, doc("Its name. Apps and pools share one set of names.")]
    mode: Annotated[Mode, doc("`active`, or `shadow`: decide and show it, but send no commands.")] = "active"
    max_instances: Annotated[Count, doc("Never have more, counting those on their way.")]
    max_hourly_cost: Annotated[Sample | None, doc("Never pay more, counting those on their way.")] = None
    max_concurrent_launches: Annotated[PositiveCount, doc("The most instances in `requested` at once.")] = 100
    idle_timeout: Annotated[Duration, doc("An instance that has been idle this long is drained.")] = 300.0
    request_timeout: Annotated[Period, doc("The wait for the cloud to allocate an instance.")] = 600.0
    boot_timeout: Annotated[Period, doc("The wait for an allocated instance to run.")] = 900.0
    drain_timeout: Annotated[Duration, doc("The wait for a drain, before terminating anyway.")] = 300.0
    terminate_timeout: Annotated[Period, doc("The wait for a termination, before trying again.")] = 300.0
    backoff: Annotated[Duration, doc("How long a failed type is first avoided. It doubles, up to 30m.")] = 60.0
    spot_spread: Annotated[
        Annotated[float, Meta(ge=0, le=10)], doc("0.2 spreads over spot types that cost up to 20% above the cheapest.")
    ] = 0.0
    consolidate_after: Annotated[
        Period | None, doc("Replicas may be moved off an instance unchanged for this long. Null is never.")
    ] = 600.0
    max_disruption: Annotated[CountOrPercent, doc("Instances that consolidation may empty at once.")] = "10%"
    node_types: Annotated[dict[Name, NodeType], Meta(min_length=1, max_length=256), doc("By name.")]

    @property
    def name(self) -> str:
        return self.pool


class FixedPoolSpec(_Part, frozen=True, kw_only=True):
    """A fleet that already exists, divided among the deployments that name it. It launches nothing."""

    pool: Annotated[Name, doc("Its name. Apps and pools share one set of names.")]
    mode: Annotated[Mode, doc("`active`, or `shadow`: show the division, but hold no deployment to it.")] = "active"
    capacity: Annotated[Resources, doc("What there is to divide. With `node_selector`, the most to use.")] = {}
    node_selector: Annotated[
        Annotated[str, Meta(min_length=1, max_length=4096)] | None,
        doc("A Kubernetes label selector. The actuator reports the capacity of the Nodes that match."),
    ] = None

    @property
    def name(self) -> str:
        return self.pool


Spec = AppSpec | PoolSpec | FixedPoolSpec
