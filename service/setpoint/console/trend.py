"""What a deployment's charts draw: its replicas, the signals that its policy cites, and latency against its limits."""

from math import ceil
from typing import Literal

from msgspec import Struct

from setpoint.core.apps.deployment import Deployment
from setpoint.core.metrics.history import GAUGE_PREFIX
from setpoint_schemas.policies import DeploymentPolicySpec, HpaSpec, KpaSpec, PredictiveSpec, SkyPilotSpec
from setpoint_schemas.status import Learned

Unit = Literal["number", "seconds", "share"]

_CACHE = f"{GAUGE_PREFIX}kv_cache"
_LABELS = {
    "ttft": "Mean time to first token",
    "tpot": "Mean time for a token",
    "on_time": "Requests on time",
    "load": "Requests in flight",
    "rate": "Requests a second",
    "prompt_tokens": "Prompt tokens a second",
    "output_tokens": "Output tokens a second",
    _CACHE: "KV cache in use",
}
_UNITS: dict[str, Unit] = {"ttft": "seconds", "tpot": "seconds", "on_time": "share", _CACHE: "share"}


class Signal(Struct, frozen=True, kw_only=True):
    """A value at each of the trend's times. `limit` is the value of the spec's field `limit_name`."""

    name: str
    label: str
    unit: Unit
    values: list[float | None]
    limit_name: str | None = None
    limit: float | None = None


class Trend(Struct, frozen=True, kw_only=True):
    """Lists of one length, oldest first. The first of the `signals` is the one that the policy's reason cites."""

    ts: list[float]
    load: list[float | None]
    rate: list[float | None]
    target: list[int | None]
    ready: list[int | None]
    signals: list[Signal]


def trend_of(deployment: Deployment, learned: Learned | None) -> Trend:
    history, policy = deployment.history, deployment.resolver.recommender.spec
    points, limits = history.points(), _limits(policy)
    load, rate = [point.load for point in points], [point.rate for point in points]
    ready = [point.ready for point in points]
    derived = {"load": load, "rate": rate, _CACHE: list(map(_cache_share, history.values(_CACHE), ready))}

    def signal(name: str) -> Signal:
        limit_name, limit = limits.get(name, (None, None))
        return Signal(
            name=name,
            label=_LABELS.get(name) or f"{name.removeprefix(GAUGE_PREFIX)}, in total",
            unit=_UNITS.get(name, "number"),
            values=derived.get(name) or history.values(name),
            limit_name=limit_name,
            limit=limit,
        )

    signals = map(signal, dict.fromkeys([*_cited(policy, learned), *_LABELS]))
    return Trend(
        ts=[point.ts for point in points],
        load=load,
        rate=rate,
        target=[point.target for point in points],
        ready=ready,
        signals=[each for each in signals if any(value is not None for value in each.values)],
    )


def _cache_share(total: float | None, ready: int | None) -> float | None:
    """Each replica reports a share of its own cache, and the history holds their sum."""
    return total and total / max(ready or 0, ceil(total))


def _cited(policy: DeploymentPolicySpec | None, learned: Learned | None) -> list[str]:
    """The names of the signals that the policy reads."""
    match policy:
        case HpaSpec():
            names = (metric.name for metric in policy.metrics)
            return [name if name in ("load", "rate") else GAUGE_PREFIX + name for name in names]
        case PredictiveSpec() if learned and learned.prompt_token_seconds is not None:
            return ["prompt_tokens", "output_tokens"]
        case PredictiveSpec() | SkyPilotSpec() | KpaSpec(metric="rps"):
            return ["rate"]
    return ["load"]


def _limits(policy: DeploymentPolicySpec | None) -> dict[str, tuple[str, float]]:
    if not isinstance(policy, PredictiveSpec):
        return {}
    fields = {"ttft": "max_ttft", "tpot": "max_tpot", "on_time": "objective"}
    return {name: (field, limit) for name, field in fields.items() if (limit := getattr(policy, field)) is not None}
