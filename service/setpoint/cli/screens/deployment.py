"""The details under a deployment's explanation."""

from collections.abc import Iterator

from setpoint.cli.screens.layout import age, labelled, table, tally
from setpoint.console.figures import figure
from setpoint_schemas.errors import counted
from setpoint_schemas.replica_status import ConfigStatus, FleetStatus, ReplicaRow
from setpoint_schemas.status import Decision, DeploymentStatus, Fact, Inputs

MAX_REPLICAS_SHOWN = 20


def details(status: DeploymentStatus, learned: dict[str, str], now: float) -> Iterator[str]:
    yield labelled("Goal", _goal(status))
    yield labelled("Fact", _fact(status.fact, now))
    yield labelled("Inputs", _inputs(status.inputs, now))
    for index, (label, value) in enumerate(learned.items()):
        yield labelled("" if index else "Learned", f"{label}: {value}")
    if status.config:
        yield labelled("Config", _config(status.config))
    if status.fleet:
        yield from _replicas(status.fleet, now)
    yield from table(
        ["DECIDED", "TARGET", "REASON", "DETAIL"],
        [(f"{age(each.ts, now)} ago", _move(each), each.reason, each.detail) for each in reversed(status.decisions)],
    )


def _move(decision: Decision) -> str:
    origin = "" if decision.previous in (None, decision.replicas) else f"{decision.previous:,} -> "
    return f"{origin}{decision.replicas:,}"


def _names(replica: ReplicaRow) -> str:
    return f"{replica.replica} ({replica.platform_name})" if replica.platform_name else replica.replica


def _goal(status: DeploymentStatus) -> str:
    goal = status.goal
    limit = f", limited by {goal.limited_by}" if goal.limited_by else ""
    pool = f", pool {status.pool}" if status.pool else ""
    return (
        f"target {figure(goal.target)}{limit}; bounds {goal.min_replicas:,} to {goal.max_replicas:,};"
        f" policy {status.policy}, control {status.control}, mode {status.mode}{pool}"
    )


def _fact(fact: Fact, now: float) -> str:
    if fact.observed_at is None:
        return "unknown: no actuator has reported"
    return f"{figure(fact.replicas)} running, {figure(fact.ready)} ready; reported {age(fact.observed_at, now)} ago"


def _inputs(inputs: Inputs, now: float) -> str:
    if inputs.heard_at is None:
        return "none: no metric has come"
    signals = [("load", inputs.load), ("ongoing", inputs.ongoing), ("queued", inputs.queued)]
    signals += [("requests/s", inputs.rate), ("late/s", inputs.late_rate), *inputs.gauges.items()]
    measured = ", ".join(f"{name} {figure(value)}" for name, value in signals if value is not None) or "none in use"
    silent = f", {counted(inputs.silent_replicas, 'silent replica')}" if inputs.silent_replicas else ""
    sources = f"{counted(inputs.fresh_sources, 'fresh source')}, {inputs.stale_sources} stale{silent}"
    return f"{measured}; {sources}; last heard {age(inputs.heard_at, now)} ago"


def _config(config: ConfigStatus) -> str:
    if config.in_step is None:
        return "unknown: the backend has not reported"
    state = "in step" if config.in_step else f"differs at {', '.join(config.differing)}"
    return f"{state}; the backend is busy" if config.busy else state


def _replicas(fleet: FleetStatus, now: float) -> Iterator[str]:
    versions = ", ".join(f"{count:,} of {version}" for version, count in fleet.versions.items()) or "none"
    yield labelled("Replicas", tally(fleet.states))
    yield labelled("Versions", f"{versions}; {fleet.version} is in force")
    if rollout := fleet.rollout:
        counts = f"{rollout.updated} updated, {rollout.ready} of them ready, {rollout.outdated} outdated"
        counts += f", {rollout.held} held by the partition" if rollout.held else ""
        phase = f"{rollout.phase.replace('_', ' ')} for {age(rollout.since, now)}"
        yield labelled("Rollout", f"{phase}: {counts}; {counted(rollout.failures, 'failure')}")
    unusual_first = sorted(fleet.replicas, key=lambda each: each.state == "ready" and not each.leaving)
    shown = sorted(unusual_first[:MAX_REPLICAS_SHOWN], key=fleet.replicas.index)
    yield from table(
        ["ORDINAL", "REPLICA", "VERSION", "STATE", "FOR", "MARKET", "LEAVING"],
        [
            (each.ordinal, _names(each), each.version, each.state, age(each.since, now), each.market, each.leaving)
            for each in shown
        ],
    )
    if more := fleet.unlisted + len(fleet.replicas) - len(shown):
        yield f"and {more:,} more"
    yield from table(
        ["FAILED", "REPLICA", "VERSION", "CAUSE", "MESSAGE"],
        [
            (f"{age(each.ts, now)} ago", each.replica, each.version, each.cause, each.message)
            for each in reversed(fleet.failures)
        ],
    )
