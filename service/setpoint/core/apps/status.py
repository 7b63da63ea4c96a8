"""An app's status document, drawn from its state."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from setpoint.core.apps.app import WHOLE_APP, App
from setpoint.core.apps.deployment import Deployment
from setpoint.core.policies.registry import type_of
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.status import AppStatus, DeploymentStatus, GoalStatus, Inputs
from setpoint_schemas.times import format_duration, format_time


def app_status(app: App, now: float) -> AppStatus:
    deployments = {name: _deployment_status(app, each, now) for name, each in app.deployments.items()}
    conditions = [replace(each, deployment=name) for name, status in deployments.items() for each in status.conditions]
    return AppStatus(app=app.name, as_of=now, deleting=app.deleting, conditions=conditions, deployments=deployments)


def _deployment_status(app: App, deployment: Deployment, now: float) -> DeploymentStatus:
    spec, goal, control, config = deployment.spec, deployment.goal, deployment.control, deployment.config
    consultation = app.consultations.get(deployment.name) or app.consultations.get(WHOLE_APP)
    failures = [consultation.failure] if consultation and consultation.failure else []
    return DeploymentStatus(
        mode=spec.mode,
        control=spec.control,
        policy=type_of(goal.advisor.spec),
        pool=spec.pool,
        retiring=deployment.retiring,
        goal=GoalStatus(
            target=deployment.target,
            min_replicas=goal.bounds.low,
            max_replicas=goal.bounds.high,
            overprovision=spec.overprovision,
            limited_by=deployment.limited_by,
            advice=f"{goal.advisor.advice.detail}." if goal.advisor.advice else None,
        ),
        fact=control.fact(),
        inputs=_inputs(deployment, now),
        conditions=[
            *_goal_conditions(deployment, now),
            *failures,
            *deployment.sight.conditions(),
            *control.conditions(spec, now),
            *config.conditions(spec, now),
        ],
        waiting=[*_goal_waits(deployment), *control.waits(spec, now), *config.waits(spec, now)],
        decisions=deployment.decisions,
        fleet=control.status(spec),
        config=config.status(spec),
    )


def _inputs(deployment: Deployment, now: float) -> Inputs:
    signals, reading = deployment.signals, deployment.goal.advisor.reading
    fresh = signals.count_fresh(deployment.spec, now)
    heard_at = signals.heard_at if signals.heard_at > -inf else None
    inputs = Inputs(fresh_sources=fresh, stale_sources=len(signals.sources) - fresh, heard_at=heard_at)
    if reading is None or not fresh:
        return inputs
    if reading.load is not None:
        inputs = replace(inputs, load=reading.load.seen, ongoing=reading.ongoing, queued=reading.queued)
    return replace(
        inputs,
        rate=reading.rate and reading.rate.seen,
        late_rate=reading.late_rate,
        gauges={name: gauge.seen for name, gauge in reading.gauges.items()},
        silent_replicas=reading.silent_replicas,
    )


def _goal_conditions(deployment: Deployment, now: float) -> Iterator[Condition]:
    goal = deployment.goal
    if deployment.retiring:
        return
    if (pin := goal.pin) is not None:
        end = "it is unpinned" if pin.until is None else format_time(pin.until)
        yield Condition("Pinned", pin.since, f"The target is held at {pin.replicas} until {end}.")
    if goal.advisor.spec is not None and not goal.advisor.unanswered and (stale := _staleness(deployment, now)):
        yield stale
    advice, high = goal.advisor.advice, goal.bounds.high
    if advice is not None and pin is None:
        wanted = max(advice.replicas, advice.wanted or 0) + deployment.spec.overprovision
        since = deployment.decisions[-1].ts if deployment.decisions else now
        if deployment.target == high < wanted:
            yield Condition("AtMax", since, f"It wants {wanted} replicas, but max_replicas is {high}.")
        elif deployment.limited_by == "max_total" and wanted > (deployment.target or 0):
            yield Condition("AtMax", since, f"It wants {wanted} replicas, but the app's max_total is reached.")


def _staleness(deployment: Deployment, now: float) -> Condition | None:
    goal, spec, signals = deployment.goal, deployment.spec, deployment.signals
    since = goal.dark_at(spec, signals)
    if since == inf:
        message = "Only replicas have ever reported, and at zero only a gateway's metrics can wake it."
        return Condition("MetricsStale", signals.heard_at, message)
    if now < since:
        return None
    if goal.advisor.blind_since < inf:
        cause = f"The sources do not report what the {type_of(goal.advisor.spec)} policy needs"
    elif signals.heard_at == -inf:
        cause = "No metric has ever come"
    else:
        cause = f"No fresh metric has come for {format_duration(now - since + spec.stale_after)}"
    effect = "there is no target yet" if deployment.target is None else f"the target holds at {deployment.target}"
    return Condition("MetricsStale", since, f"{cause}, so {effect}.")


def _goal_waits(deployment: Deployment) -> Iterator[Wait]:
    goal, advice = deployment.goal, deployment.goal.advisor.advice
    if deployment.retiring:
        return
    if deployment.target is None:
        lacking = "a count from its policy" if goal.advisor.unanswered else "a metric"
        yield Wait(f"an actuator's report or {lacking}, to set the first target")
    elif advice is not None and advice.wanted is not None and goal.pin is None:
        wanted = min(max(advice.wanted, goal.bounds.low), goal.bounds.high)
        if wanted != goal.base:
            yield Wait(f"the policy's delay, before going from {goal.base} to {wanted}", advice.until)
    if goal.bounds.until < inf:
        yield Wait("a schedule to end" if goal.bounds.scheduled else "the next schedule", goal.bounds.until)
