"""An app's status document, drawn from its state. The conditions about metrics and the target are raised here."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from setpoint.core.apps.app import WHOLE_APP, App
from setpoint.core.apps.deployment import Deployment
from setpoint.core.policies.predictive import PredictivePolicy
from setpoint.core.policies.predictive import status as predictive
from setpoint.core.policies.registry import type_of
from setpoint.core.target.recommender import Recommender
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.status import AppStatus, DeploymentStatus, GoalStatus, Inputs
from setpoint_schemas.times import format_duration, format_time

_MAX_GAUGES_NAMED = 8


def app_status(app: App, now: float, *, explained: bool = True) -> AppStatus:
    """Unless `explained`, the advice, the waits and what was learned are left out, since a summary shows none."""
    deployments = {name: _deployment_status(app, each, now, explained) for name, each in app.deployments.items()}
    conditions = [replace(each, deployment=name) for name, status in deployments.items() for each in status.conditions]
    return AppStatus(app=app.name, as_of=now, deleting=app.deleting, conditions=conditions, deployments=deployments)


def _deployment_status(app: App, deployment: Deployment, now: float, explained: bool) -> DeploymentStatus:
    spec, resolver, controller, config = deployment.spec, deployment.resolver, deployment.controller, deployment.config
    caller = app.custom_callers.get(deployment.name) or app.custom_callers.get(WHOLE_APP)
    failures = [each for each in (caller.failure, caller.delay) if each] if caller else []
    policy, level, learned = resolver.recommender.policy, resolver.recommender.spec, None
    if isinstance(policy, PredictivePolicy) and isinstance(level, PredictiveSpec) and not deployment.retiring:
        failures = predictive.conditions(policy, level)
        learned = predictive.learned(policy, level) if explained else None
    recommendation = resolver.recommender.recommendation if explained else None
    waiting = [*_target_waits(deployment), *controller.waits(spec, now), *config.waits(spec, now)] if explained else []
    return DeploymentStatus(
        mode=spec.mode,
        control=spec.control,
        policy="variants" if app.variants and app.variants.includes(deployment.name) else type_of(level),
        pool=spec.pool,
        retiring=deployment.retiring,
        goal=GoalStatus(
            target=deployment.target,
            min_replicas=resolver.bounds.low,
            max_replicas=resolver.bounds.high,
            overprovision=spec.overprovision,
            limited_by=deployment.limited_by,
            advice=f"{recommendation.detail}." if recommendation else None,
        ),
        fact=controller.fact(),
        inputs=_inputs(deployment, now),
        conditions=[
            *_target_conditions(app, deployment, now),
            *deployment.sources.conditions(spec, now),
            *failures,
            *([] if deployment.retiring else deployment.budget.conditions(spec, now)),
            *deployment.observe_error.conditions(),
            *controller.conditions(spec, now),
            *config.conditions(spec, now),
        ],
        waiting=waiting,
        decisions=deployment.decisions,
        fleet=controller.status(spec),
        config=config.status(spec),
        learned=learned,
    )


def _inputs(deployment: Deployment, now: float) -> Inputs:
    sources, reading = deployment.sources, deployment.resolver.recommender.reading
    fresh = sources.count_fresh(deployment.spec, now)
    received_at = sources.received_at if sources.received_at > -inf else None
    inputs = Inputs(fresh_sources=fresh, stale_sources=len(sources.by_name) - fresh, heard_at=received_at)
    if reading is None or not fresh:
        return inputs
    if reading.load is not None:
        inputs = replace(inputs, load=reading.load.reported, ongoing=reading.ongoing, queued=reading.queued)
    sums = {name: gauge.reported for name, gauge in reading.gauges.items() if name != "kv_cache"}
    return replace(
        inputs,
        rate=reading.rate and reading.rate.reported,
        late_rate=reading.late_rate,
        gauges=sums | _cache_share(deployment, now),
        silent_replicas=reading.silent_replicas,
    )


def _cache_share(deployment: Deployment, now: float) -> dict[str, float]:
    """The mean of the sources' `kv_cache`. Each is a share of one replica's cache, so their sum is no share."""
    since = now - deployment.spec.stale_after
    fresh = (each.gauges or {} for each in deployment.sources.by_name.values() if each.received_at > since)
    shares = [gauges["kv_cache"] for gauges in fresh if "kv_cache" in gauges]
    return {"kv_cache": sum(shares) / len(shares)} if shares else {}


def _target_conditions(app: App, deployment: Deployment, now: float) -> Iterator[Condition]:
    resolver = deployment.resolver
    if deployment.retiring:
        return
    if (pin := resolver.pin) is not None:
        end = "it is unpinned" if pin.until is None else format_time(pin.until)
        yield Condition("Pinned", pin.since, f"The target is held at {pin.replicas} until {end}.")
    if (
        resolver.recommender.spec is not None
        and not resolver.recommender.awaiting_custom_policy
        and not _is_unused_variant(app, deployment)
        and (stale := _staleness(deployment, now))
    ):
        yield stale
    if deployment.at_max:
        high, wanted = resolver.bounds.high, resolver.wanted(deployment.spec)
        limit = f"max_replicas is {high}" if deployment.target == high else "the app's max_total is reached"
        yield Condition("AtMax", min(deployment.at_max_since, now), f"It wants {wanted} replicas, but {limit}.")


def _is_unused_variant(app: App, deployment: Deployment) -> bool:
    """Whether a variant has no replica to report, while another variant serves."""
    if not (app.variants and app.variants.includes(deployment.name)) or deployment.controller.fact().ready:
        return False
    return any(app.deployments[name].controller.fact().ready for name in app.variants.variants)


def _staleness(deployment: Deployment, now: float) -> Condition | None:
    resolver, spec, sources = deployment.resolver, deployment.spec, deployment.sources
    since = resolver.stale_at(spec, sources)
    if since == inf:
        message = "Only replicas have ever reported, and at zero only a gateway's metrics can wake it."
        return Condition("MetricsStale", sources.received_at, message)
    if now < since:
        return _partial_staleness(deployment, now)
    if resolver.recommender.missing_signal_since < inf and resolver.recommender.unreported:
        cause = _describe_unreported(resolver.recommender)
    elif resolver.recommender.missing_signal_since < inf:
        cause = f"The sources do not report what the {type_of(resolver.recommender.spec)} policy needs"
    elif sources.received_at == -inf:
        cause = "No metric has ever come"
    else:
        cause = f"No fresh metric has come for {format_duration(now - since + spec.stale_after)}"
    effect = "there is no target yet" if deployment.target is None else f"the target holds at {deployment.target}"
    return Condition("MetricsStale", since, f"{cause}, so {effect}.")


def _partial_staleness(deployment: Deployment, now: float) -> Condition | None:
    """The condition of a policy that has some of its metrics, and so may raise the target but not lower it."""
    recommender = deployment.resolver.recommender
    since = recommender.unreported_since + deployment.spec.stale_after
    if now < since or not recommender.unreported:
        return None
    return Condition("MetricsStale", since, f"{_describe_unreported(recommender)}, so the target cannot fall.")


def _describe_unreported(recommender: Recommender) -> str:
    gauges = sorted(recommender.reading.gauges) if recommender.reading else []
    reported = f" (the gauges reported are {', '.join(gauges[:_MAX_GAUGES_NAMED])})" if gauges else ""
    return f"No source reports {' or '.join(recommender.unreported)}{reported}"


def _target_waits(deployment: Deployment) -> Iterator[Wait]:
    resolver, recommendation = deployment.resolver, deployment.resolver.recommender.recommendation
    if deployment.retiring:
        return
    if deployment.wanted is None:
        lacking = "a count from its policy" if resolver.recommender.awaiting_custom_policy else "a metric"
        yield Wait(f"an actuator's report or {lacking}, to set the first target")
    elif recommendation is not None and recommendation.wanted is not None and resolver.pin is None:
        base = min(max(recommendation.wanted, resolver.bounds.low), resolver.bounds.high)
        if base != resolver.base and (wanted := resolver.with_spares(deployment.spec, base)) != deployment.target:
            yield Wait(f"the policy's delay, before going from {deployment.target} to {wanted}", recommendation.until)
    if resolver.bounds.until < inf:
        yield Wait("a schedule to end" if resolver.bounds.scheduled else "the next schedule", resolver.bounds.until)
