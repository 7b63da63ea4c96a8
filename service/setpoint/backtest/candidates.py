"""The policies that take part, each as the spec that a user would apply."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, to_builtins

from setpoint.backtest.rivals import Dynamo, Keda, LlmD, Rival
from setpoint.backtest.scenario import MAX_LLM_SERVERS, Model, Scenario
from setpoint.backtest.select_deployment import select_deployment
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import shown
from setpoint_schemas.policies import CustomSpec, RatioSpec, VariantsSpec
from setpoint_schemas.specs import AppSpec, DeploymentSpec, Spec

DEFAULT_UTILISATION = 0.7  # Knative's default, and a common choice for the others.
PEER_METRICS = {"hpa": ("load", "rate"), "kpa": ("load", "rate"), "ray": ("load",), "skypilot": ("rate",)}
RIVAL_METRICS = {
    "keda": ("tokens", "kv_cache", "load", "rate", "queued"),
    "llm-d": ("latency",),
    "dynamo": ("throughput", "load"),
}
BUILT_IN = ("predictive", *PEER_METRICS, *RIVAL_METRICS)

_ADDRESS = "backtest/model"
_FULL_QUEUE = 5  # The threshold in the KEDA recipe of vLLM's production stack.
_SIZING_FIELDS = ("policy", "overprovision", "schedules")


class Candidate(Struct, frozen=True):
    """A policy to compare. `deployment` and `app_policy` are as written in a spec, and a rival has neither."""

    name: str
    setting: str
    deployment: dict[str, Any]
    app_policy: dict[str, Any] | None = None
    address: str = _ADDRESS
    rival: Rival | None = None

    @property
    def policy(self) -> dict[str, Any] | None:
        return self.app_policy or self.deployment.get("policy")

    @property
    def is_custom(self) -> bool:
        return (self.policy or {}).get("type") == "custom"

    def spec(self, scenario: Scenario) -> dict[str, Any]:
        # An app's name sets the instants at which it decides, so policies that cannot read the name all share one.
        app, name = (self.address if self.is_custom else _ADDRESS).split("/")
        bounds = {"min_replicas": scenario.model.min_replicas, "max_replicas": scenario.model.max_replicas}
        deployment = bounds | self.deployment | {"initial_replicas": scenario.initial_replicas}
        if scenario.model.hardware:
            deployment |= {bound: min(deployment[bound], MAX_LLM_SERVERS) for bound in bounds}
        return {"app": app, "policy": self.app_policy, "deployments": {name: deployment}}


def predictive(model: Model) -> Candidate:
    """The default policy. Of LLM servers it is told only the service level."""
    if model.hardware is None:
        names = ["capacity_rps", "max_wait", "objective", "startup"]
    else:
        names = ["max_ttft", "max_tpot", "objective"]
    settings = {name: value for name in names if (value := getattr(model, name)) is not None}
    return Candidate("predictive", "no target", {"policy": {"type": "predictive", **settings}})


def peer(name: str, metric: str, utilisation: float, model: Model) -> Candidate:
    """A peer with its default windows and delays, and a target of `utilisation` times one replica's capacity."""
    target = max(1e-6, float(f"{utilisation * (model.slots if metric == 'load' else model.capacity_rps):.3g}"))
    settings: dict[str, dict[str, Any]] = {
        "hpa": {"metrics": [{"name": metric, "target": target}]},
        "kpa": {
            "metric": "concurrency" if metric == "load" else "rps",
            "target": target,
            "target_utilization_percentage": 100,
        },
        "ray": {"target_ongoing_requests": target},
        "skypilot": {"target_qps_per_replica": target},
    }
    return Candidate(name, f"{metric} {target:g}", {"policy": {"type": name, **settings[name]}})


def rival(name: str, metric: str, utilisation: float, model: Model) -> Candidate:
    """A rival whose setting is `utilisation` times what a replica at its limits would show."""
    assert model.hardware is not None
    share, prompt, output = float(f"{utilisation:.3g}"), model.prompt_tokens or 0, model.output_tokens or 0
    if name == "llm-d":
        return Candidate(name, f"threshold {share:g}", {}, rival=LlmD(share))
    if name == "dynamo":
        return Candidate(name, f"{metric} {share:g}", {}, rival=Dynamo(share, load_mode=metric == "load"))
    at_limits = {
        "tokens": model.capacity_rps * (prompt + output),
        "kv_cache": model.slots * (prompt + output / 2) / model.hardware.kv_tokens,
        "load": model.slots,
        "rate": model.capacity_rps,
        "queued": _FULL_QUEUE,
    }
    target = float(f"{utilisation * at_limits[metric]:.3g}")
    return Candidate(name, f"{metric} {target:g}", {}, rival=Keda(metric, target))


def custom(name: str) -> Candidate:
    return Candidate(name, "custom", {"policy": {"type": "custom", "name": name}})


def from_specs(name: str, specs: Iterable[Spec], wanted: str | None) -> tuple[Candidate, DeploymentSpec]:
    """The candidate for one deployment of the specs, which keeps only the fields that affect the count."""
    found = {
        f"{app.app}/{each}": (app, deployment)
        for app in specs
        if isinstance(app, AppSpec)
        for each, deployment in app.deployments.items()
    }
    if not found:
        raise Refused("it holds no deployment")
    address = select_deployment(found, wanted)
    app, deployment = found[address]
    policy = app.policy if isinstance(app.policy, CustomSpec) else deployment.policy
    if isinstance(app.policy, RatioSpec) and address.split("/")[1] in (app.policy.numerator, app.policy.denominator):
        raise Refused(f"{address} is tied to another deployment by a ratio, and a backtest models only one")
    if isinstance(app.policy, VariantsSpec) and deployment.price is not None:
        raise Refused(f"{address} is one of several variants, and a backtest models only one deployment")
    written = to_builtins(deployment)
    sizing = {field: written[field] for field in _SIZING_FIELDS if field in written}
    sizing |= {"min_replicas": deployment.min_replicas, "max_replicas": deployment.max_replicas}
    app_policy = to_builtins(app.policy) if isinstance(app.policy, CustomSpec) else None
    return Candidate(name, policy.type if policy else "fixed", sizing, app_policy, address), deployment


def select_built_in(written: str, llm_servers: bool) -> list[str]:
    """The names that `--only` gives."""
    names = written.lower().replace(",", " ").split()
    for name in names:
        if name not in BUILT_IN:
            raise Refused(f"--only: there is no policy {shown(name)}; {suggest(name, BUILT_IN)}")
        if name in RIVAL_METRICS and not llm_servers:
            raise Refused(f"--only: {name} scales LLM servers; give --max-ttft, --max-tpot or --hardware")
    return names


def check_gauges(candidate: Candidate, llm_servers: bool) -> None:
    """Refuses an `hpa` policy on a gauge that the model does not report."""
    policy, reported = candidate.policy or {}, ["load", "rate", *(["kv_cache"] if llm_servers else [])]
    if policy.get("type") == "hpa" and (gauges := {metric["name"] for metric in policy["metrics"]} - {*reported}):
        raise Refused(
            f"{candidate.name}: {candidate.address} scales on the gauge {min(gauges)}, and the model reports only "
            f"{', '.join(reported)}{'' if llm_servers else '; with --hardware it also reports kv_cache'}"
        )
