"""From a written document to a spec whose fields agree with one another."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from setpoint_schemas.convert import convert, suggest
from setpoint_schemas.errors import Refused, refusal, shown
from setpoint_schemas.json_values import json_copy
from setpoint_schemas.policies import CustomSpec, PolicySpec, RatioSpec, VariantsSpec
from setpoint_schemas.specs import AppSpec, DeploymentSpec, FixedPoolSpec, PoolSpec, Spec
from setpoint_schemas.values import MAX_SPEC_BYTES

MAX_MANAGED_REPLICAS = 20_000
MAX_VARIANTS = 16
MAX_POLICY_TIMEOUT_S = 10


def parse_spec(document: object) -> Spec:
    """The spec in a written document. Raises `Refused`, naming the field.

    A deployment under `control: replicas` comes back with a `version`.
    """
    written = json_copy(document)
    if (size := len(msgspec.json.encode(written))) > MAX_SPEC_BYTES:
        raise Refused(f"spec: it is {size // 1024} KB as JSON, and the limit is {MAX_SPEC_BYTES // 1024} KB")
    if owner_field(written) == "pool":
        if "capacity" in written or "node_selector" in written:
            return _fixed_pool(written)
        pool = convert(written, PoolSpec)
        _check_pool(pool)
        return pool
    app = convert(written, AppSpec)
    _check_app(app)
    deployments = {name: _versioned(spec, written["deployments"][name]) for name, spec in app.deployments.items()}
    return replace(app, deployments=deployments)


def owner_field(document: object) -> str:
    """Which of `app` and `pool` names the owner of a written spec."""
    if not isinstance(document, dict):
        raise Refused(f"a spec is a mapping with an `app` or a `pool`, got {shown(document)}")
    match [field for field in ("app", "pool") if field in document]:
        case [field]:
            return field
        case [] if str(document.get("kind")).endswith(("HorizontalPodAutoscaler", "ScaledObject", "List")):
            raise Refused(
                f"this is a Kubernetes {shown(document['kind'])}; `setpoint import -f FILE` makes specs of it"
            )
        case []:
            raise Refused(f"a spec needs an `app` or a `pool` at its top level, which has {shown(list(document))}")
    raise Refused("a spec has an `app` or a `pool`, not both; in YAML, put --- between two specs")


def _versioned(spec: DeploymentSpec, written: dict[str, Any]) -> DeploymentSpec:
    if spec.control == "count" or spec.version is not None:
        return spec
    # Hashed as written, so that a default added by a later release restarts nothing.
    content = [written.get(field) or {} for field in ("template", "roles", "resources")]
    return replace(spec, version=hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:10])


def _check_app(app: AppSpec) -> None:
    _check_policy(app.policy, "policy")
    for name, deployment in app.deployments.items():
        path = f"deployments.{name}"
        _check_policy(deployment.policy, f"{path}.policy")
        _check_bounds(deployment, path)
        if deployment.policy is None and app.policy is None and deployment.min_replicas != deployment.max_replicas:
            cause = "required when min_replicas and max_replicas differ; the simplest is {}"
            raise refusal(f"{path}.policy", cause)
        if deployment.pool == app.app:
            raise refusal(f"{path}.pool", "an app and a pool cannot share a name")
        needs = [role.resources for role in deployment.roles.values()] or [deployment.resources]
        if deployment.pool is not None and not any(any(resources.values()) for resources in needs):
            raise refusal(f"{path}.resources", "required with a pool, such as {gpu: 1}")
        if deployment.control == "replicas":
            _check_managed(deployment, path)
    if isinstance(app.policy, RatioSpec):
        _check_ratio(app.policy, app.deployments)
    if isinstance(app.policy, VariantsSpec):
        _check_variants(app.deployments)


def _check_policy(policy: PolicySpec | None, path: str) -> None:
    if isinstance(policy, CustomSpec) and policy.timeout > MAX_POLICY_TIMEOUT_S:
        raise refusal(f"{path}.timeout", f"the limit is {MAX_POLICY_TIMEOUT_S}s")


def _check_bounds(spec: DeploymentSpec, path: str) -> None:
    _check_order(spec.min_replicas, spec.max_replicas, f"{path}.min_replicas", "max_replicas")
    for index, schedule in enumerate(spec.schedules):
        where = f"{path}.schedules[{index}]"
        if (schedule.end is None) == (schedule.duration is None):
            raise refusal(where, "a schedule needs either `end` or `duration`, and not both")
        if schedule.min_replicas is None and schedule.max_replicas is None:
            raise refusal(where, "a schedule needs min_replicas, max_replicas or both")
        high = spec.max_replicas if schedule.max_replicas is None else schedule.max_replicas
        _check_order(schedule.min_replicas or 0, high, f"{where}.min_replicas", "max_replicas")


def _check_managed(spec: DeploymentSpec, path: str) -> None:
    highest = max([spec.max_replicas, *(schedule.max_replicas or 0 for schedule in spec.schedules)])
    _check_order(highest, MAX_MANAGED_REPLICAS, f"{path}.max_replicas", "the limit under control: replicas")
    budgets = (spec.rollout.max_surge, spec.rollout.max_unavailable)
    if spec.rollout.strategy == "rolling" and not any(float(str(budget).rstrip("%")) for budget in budgets):
        raise refusal(f"{path}.rollout", "max_surge and max_unavailable cannot both be 0: no replica could be replaced")


def _check_variants(deployments: dict[str, DeploymentSpec]) -> None:
    for name, deployment in deployments.items():
        if deployment.price is not None and deployment.policy is not None:
            raise refusal(
                f"deployments.{name}.policy", "a variant is sized by the app's policy, and has none of its own"
            )
        if (
            deployment.price is None
            and deployment.policy is None
            and deployment.min_replicas != deployment.max_replicas
        ):
            raise refusal(f"deployments.{name}.price", "required of a variant; any other deployment needs a policy")
    if not 1 <= sum(each.price is not None for each in deployments.values()) <= MAX_VARIANTS:
        raise refusal("deployments", f"from 1 to {MAX_VARIANTS} of them must have a price, under the variants policy")


def _check_ratio(ratio: RatioSpec, deployments: dict[str, DeploymentSpec]) -> None:
    for field, name in (("numerator", ratio.numerator), ("denominator", ratio.denominator)):
        if name not in deployments:
            raise refusal(f"policy.{field}", f"the app has no deployment {name}; {suggest(name, deployments)}")
    if ratio.numerator == ratio.denominator:
        raise refusal("policy.denominator", "it must differ from the numerator")
    _check_order(ratio.min_ratio, ratio.max_ratio, "policy.min_ratio", "max_ratio")
    minimums = deployments[ratio.numerator].min_replicas + deployments[ratio.denominator].min_replicas
    if ratio.max_total is not None and ratio.max_total < minimums:
        raise refusal("policy.max_total", f"{ratio.max_total} is below the two min_replicas together ({minimums})")


def _fixed_pool(written: dict[str, Any]) -> FixedPoolSpec:
    for field in written:
        if field in PoolSpec.__struct_fields__ and field not in FixedPoolSpec.__struct_fields__:
            raise refusal(field, "a pool with `capacity` or `node_selector` launches nothing, so leave this out")
    pool = convert(written, FixedPoolSpec)
    if not pool.capacity and pool.node_selector is None:
        raise refusal("capacity", "name at least one resource, such as {gpu: 8}, or give a node_selector")
    return pool


def _check_pool(pool: PoolSpec) -> None:
    for name, node_type in pool.node_types.items():
        _check_order(node_type.min, node_type.max, f"node_types.{name}.min", "max")


def _check_order(low: float, high: float | None, path: str, high_name: str) -> None:
    if high is not None and low > high:
        raise refusal(path, f"{low:.10g} is above {high_name} ({high:.10g})")
