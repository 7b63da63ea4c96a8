"""The settings of each policy."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from setpoint_schemas.values import (
    Count,
    Duration,
    Id,
    Limit,
    Lookback,
    Name,
    Opaque,
    Period,
    Positive,
    PositiveCount,
    Quantity,
    Tolerance,
    doc,
)

_Factor = Annotated[float, Meta(gt=0, le=1000)]
_Percentage = Annotated[float, Meta(ge=1, le=100)]
_Rate = Annotated[float, Meta(gt=1, le=1e6)]


class PolicySpec(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class _ServiceLevel(PolicySpec, frozen=True, kw_only=True):
    max_wait: Annotated[Duration, doc("Without `max_ttft`, a request that waits longer is late.")] = 2.0
    max_ttft: Annotated[Limit | None, doc("A request whose first token takes longer is late.")] = None
    max_tpot: Annotated[Limit | None, doc("A request whose mean time for a token is longer is slow.")] = None
    objective: Annotated[float, Meta(gt=0, lt=1), doc("The share of requests that must be on time.")] = 0.99
    startup: Annotated[Duration | None, doc("A first guess at a replica's start-up time, which is then learned.")] = (
        None
    )

    @property
    def wait_limit(self) -> float:
        """The time after which a request is late."""
        return self.max_wait if self.max_ttft is None else self.max_ttft


class PredictiveSpec(_ServiceLevel, frozen=True, kw_only=True, tag="predictive"):
    """Keeps `objective` of the requests within each limit, on as few replicas as it can."""

    implied: ClassVar[bool] = True

    capacity_rps: Annotated[Positive | None, doc("A first guess at the requests a second that a replica serves.")] = (
        None
    )


class RaySpec(PolicySpec, frozen=True, kw_only=True, tag="ray"):
    """Ray Serve's policy, on the load."""

    target_ongoing_requests: Annotated[Positive, doc("Load for each replica.")] = 2.0
    upscale_delay_s: Annotated[Duration, doc("How long more replicas must be wanted.")] = 30.0
    downscale_delay_s: Annotated[Duration, doc("How long fewer replicas must be wanted.")] = 600.0
    downscale_to_zero_delay_s: Annotated[Duration | None, doc("The same, for the step from one to zero.")] = None
    upscaling_factor: Annotated[_Factor | None, doc("Multiplies each step up.")] = None
    downscaling_factor: Annotated[_Factor | None, doc("Multiplies each step down.")] = None
    look_back_period_s: Annotated[Lookback, doc("The window over the load; 0 takes the latest samples.")] = 30.0
    aggregation_function: Annotated[Literal["mean", "max", "min"], doc("How the window is reduced.")] = "mean"


class SkyPilotSpec(PolicySpec, frozen=True, kw_only=True, tag="skypilot"):
    """SkyPilot's policy, on the rate of requests over the last minute."""

    target_qps_per_replica: Annotated[Positive, doc("Requests a second for each replica.")]
    upscale_delay_seconds: Annotated[Duration, doc("How long more replicas must be wanted.")] = 300.0
    downscale_delay_seconds: Annotated[Duration, doc("How long fewer replicas must be wanted.")] = 1200.0


class HpaMetric(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: Annotated[Id, doc("`load`, `rate` or the name of a gauge.")]
    target: Annotated[Quantity, doc("The value to hold it at: a number, or a quantity such as `50m`.")]
    type: Annotated[
        Literal["AverageValue", "Value"], doc("Whether `target` is for each replica, or for the metric as it is.")
    ] = "AverageValue"


class HpaRateLimit(Struct, frozen=True, kw_only=True, rename="camel"):
    type: Annotated[Literal["Pods", "Percent"], doc("The unit of `value`.")]
    value: Annotated[PositiveCount, doc("The largest change within the period.")]
    period_seconds: Annotated[Lookback, doc("The period.")]


class HpaRules(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    stabilization_window_seconds: Annotated[Lookback | None, doc("Left out: 0 going up, 300 going down.")] = None
    select_policy: Annotated[Literal["Max", "Min", "Disabled"], doc("Which of the limits holds.")] = "Max"
    policies: Annotated[tuple[HpaRateLimit, ...], Meta(max_length=16), doc("Left out: as in Kubernetes.")] = ()
    tolerance: Annotated[Tolerance | None, doc("The tolerance in this direction.")] = None


class HpaBehavior(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    scale_up: Annotated[HpaRules, doc("The rules for growing.")] = HpaRules()
    scale_down: Annotated[HpaRules, doc("The rules for shrinking.")] = HpaRules()


class HpaSpec(PolicySpec, frozen=True, kw_only=True, tag="hpa"):
    """The Horizontal Pod Autoscaler's rules for `AverageValue` and `Value` targets."""

    metrics: Annotated[tuple[HpaMetric, ...], Meta(min_length=1, max_length=16), doc("The largest proposal wins.")]
    tolerance: Annotated[Tolerance, doc("A value this close to its target changes nothing.")] = 0.1
    behavior: Annotated[HpaBehavior | None, doc("Stabilisation windows and rate limits.")] = None


class KpaSpec(PolicySpec, frozen=True, kw_only=True, tag="kpa"):
    """Knative's autoscaler, with its stable and panic windows."""

    metric: Annotated[Literal["concurrency", "rps"], doc("The load, or the rate of requests.")] = "concurrency"
    target: Annotated[Positive | None, doc("What one replica can take. Left out: 100, or 200 for `rps`.")] = None
    target_utilization_percentage: Annotated[_Percentage, doc("The share of `target` to aim for.")] = 70.0
    stable_window: Annotated[Lookback, doc("The window that normally decides.")] = 60.0
    panic_window_percentage: Annotated[_Percentage, doc("The panic window, as a share of the stable one.")] = 10.0
    panic_threshold_percentage: Annotated[
        float, Meta(gt=100, le=1e6), doc("Panic when this share of the ready replicas is wanted.")
    ] = 200.0
    max_scale_up_rate: Annotated[_Rate, doc("The most replicas to want, as a multiple of the ready ones.")] = 1000.0
    max_scale_down_rate: Annotated[_Rate, doc("The fewest to want, as a divisor of the ready ones.")] = 2.0
    scale_down_delay: Annotated[Lookback, doc("Keep the highest count wanted within this time.")] = 0.0
    activation_scale: Annotated[PositiveCount, doc("The fewest replicas while there is any load.")] = 1
    enable_scale_to_zero: Annotated[bool, doc("Whether the last replica may go.")] = True
    scale_to_zero_grace_period: Annotated[Duration, doc("The wait before the last replica goes.")] = 30.0
    scale_to_zero_pod_retention_period: Annotated[Duration, doc("The same; the longer of the two holds.")] = 0.0


class CustomSpec(PolicySpec, frozen=True, kw_only=True, tag="custom"):
    """Your own function, for one deployment or for a whole app."""

    name: Annotated[Id, doc("The name under which the workers have it registered.")]
    params: Annotated[Opaque, doc("Handed to it as `ctx.params`.")] = {}
    upscale_delay: Annotated[Duration, doc("How long more replicas must be wanted.")] = 30.0
    downscale_delay: Annotated[Duration, doc("How long fewer replicas must be wanted.")] = 600.0
    interval: Annotated[Period, doc("The time between calls.")] = 5.0
    timeout: Annotated[Period, doc("A call that takes longer has failed. At most 10s.")] = 1.0


class RatioSpec(PolicySpec, frozen=True, kw_only=True, tag="ratio"):
    """Keeps two deployments of an app in proportion, under a shared cap."""

    numerator: Annotated[Name, doc("One deployment, such as `prefill`.")]
    denominator: Annotated[Name, doc("The other, such as `decode`.")]
    min_ratio: Annotated[Positive, doc("The fewest of the first for each of the second.")]
    max_ratio: Annotated[Positive | None, doc("The most. Left out, it equals `min_ratio`.")] = None
    max_total: Annotated[Count | None, doc("A cap on the two together.")] = None


class VariantsSpec(_ServiceLevel, frozen=True, kw_only=True, tag="variants"):
    """Keeps one service level on the cheapest mix of the app's deployments that have a `price`."""

    @property
    def level(self) -> PredictiveSpec:
        return PredictiveSpec(**asdict(self))


DeploymentPolicySpec = PredictiveSpec | RaySpec | SkyPilotSpec | HpaSpec | KpaSpec | CustomSpec
AppPolicySpec = CustomSpec | RatioSpec | VariantsSpec
