"""The policies that take part, each as the spec that a user would apply."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, to_builtins

from setpoint.backtest.scenario import Model, Scenario
from setpoint.backtest.select_deployment import select_deployment
from setpoint_schemas import Refused
from setpoint_schemas.policies import CustomSpec, HpaSpec, RatioSpec
from setpoint_schemas.specs import AppSpec, DeploymentSpec, Spec

DEFAULT_UTILISATION = 0.7  # Knative's default, and a common choice for the others.
PEER_METRICS = {"hpa": ("load", "rate"), "kpa": ("load", "rate"), "ray": ("load",), "skypilot": ("rate",)}
BUILT_IN = ("predictive", *PEER_METRICS)

_SIZING_FIELDS = ("policy", "overprovision", "schedules")


class Candidate(Struct, frozen=True):
    """A policy to compare. `deployment` and `app_policy` are as written in a spec."""

    name: str
    setting: str
    deployment: dict[str, Any]
    app_policy: dict[str, Any] | None = None
    address: str = "backtest/model"

    @property
    def policy(self) -> dict[str, Any] | None:
        return self.app_policy or self.deployment.get("policy")

    def spec(self, scenario: Scenario) -> dict[str, Any]:
        app, name = self.address.split("/")
        bounds = {"min_replicas": scenario.model.min_replicas, "max_replicas": scenario.model.max_replicas}
        deployment = bounds | self.deployment | {"initial_replicas": scenario.initial_replicas}
        return {"app": app, "policy": self.app_policy, "deployments": {name: deployment}}


def predictive(model: Model) -> Candidate:
    level = {"capacity_rps": model.capacity_rps, "max_wait": model.max_wait, "objective": model.objective}
    return Candidate("predictive", "no target", {"policy": {"type": "predictive", **level, "startup": model.startup}})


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
    if isinstance(policy, HpaSpec) and (gauges := {each.name for each in policy.metrics} - {"load", "rate"}):
        raise Refused(f"{address} scales on the gauge {min(gauges)}, and the model reports only load and rate")
    written = to_builtins(deployment)
    sizing = {field: written[field] for field in _SIZING_FIELDS if field in written}
    sizing |= {"min_replicas": deployment.min_replicas, "max_replicas": deployment.max_replicas}
    app_policy = to_builtins(app.policy) if isinstance(app.policy, CustomSpec) else None
    return Candidate(name, policy.type if policy else "fixed", sizing, app_policy, address), deployment
