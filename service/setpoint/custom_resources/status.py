"""An app's or a pool's status as its object shows it, and the Kubernetes Events that a change of it calls for."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec.structs import replace

from setpoint.console import freshness
from setpoint.storage.reader import StoredOwner
from setpoint_adapters.kubernetes.custom_resources import (
    DeploymentSummary,
    LastScale,
    ObjectCondition,
    ObjectEvent,
    ObjectStatus,
    SpecObject,
)
from setpoint_schemas.conditions import Condition, ConditionType
from setpoint_schemas.status import AppStatus, Decision, DeploymentStatus, Status

# These leave an object Ready, because Setpoint does as it was told. A tool that waits for Ready must not fail on them.
_WITHIN_SPEC: set[ConditionType] = {"Pinned", "AtMax", "LevelNotMet", "BudgetLimited", "CostCapped", "WillNotDrain"}
_MAX_MESSAGE_CHARS = 2000
_ACCEPTED, _READY = "Accepted", "Ready"


class Verdict(NamedTuple):
    """A condition's status, with its reason as one word and as a sentence."""

    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str


ACCEPTED = Verdict("True", "Accepted", "The spec is in force.")
DELETING = Verdict("False", "Deleting", "What Setpoint started for it is being stopped.")
UNANSWERED = Verdict("Unknown", "NoAnswer", "No worker has answered. Check that one runs, with `setpoint doctor`.")


def refused(cause: str) -> Verdict:
    return Verdict("False", "Refused", cause)


def object_status(resource: SpecObject, accepted: Verdict, stored: StoredOwner | None, now: float) -> ObjectStatus:
    """`stored` is the app or the pool that the object owns, which after a refusal still has an earlier spec."""
    problems = _by_type(stored.status.conditions if stored else [])
    verdicts = {_ACCEPTED: accepted, _READY: _readiness(accepted, stored, problems, now)}
    verdicts |= {type_: Verdict("True", type_, problem.message) for type_, problem in problems.items()}
    since = {type_: _time(problem.since) for type_, problem in problems.items()}
    since |= {
        each.type: each.last_transition_time
        for each in resource.last_status().conditions
        if each.type in verdicts and verdicts[each.type].status == each.status
    }
    conditions = [
        ObjectCondition(
            type=type_,
            status=verdict.status,
            reason=verdict.reason,
            message=verdict.message[:_MAX_MESSAGE_CHARS],
            last_transition_time=since.get(type_, _time(now)).replace(microsecond=0),
            observed_generation=resource.generation,
        )
        for type_, verdict in verdicts.items()
    ]
    attention = ",".join([*([] if accepted == ACCEPTED else [accepted.reason]), *problems])
    status = ObjectStatus(observed_generation=resource.generation, conditions=conditions, attention=attention or None)
    return _with_counts(status, stored.status) if stored else status


def differs_only_in_wording(before: ObjectStatus, after: ObjectStatus) -> bool:
    """Whether only the sentences of lasting conditions have changed, as those that state an age do all the time."""

    def unworded(status: ObjectStatus) -> ObjectStatus:
        conditions = [each if each.type == _ACCEPTED else replace(each, message="") for each in status.conditions]
        return replace(status, conditions=conditions)

    return unworded(before) == unworded(after)


def events(before: ObjectStatus, after: ObjectStatus, status: Status | None, now: float) -> Iterator[ObjectEvent]:
    """The Events for all that has happened since `before` was written."""
    yield from _condition_events(before, after, _time(now))
    if isinstance(status, AppStatus):
        for name, deployment in status.deployments.items():
            last = before.deployments[name].last_scale if name in before.deployments else None
            decisions = (each for each in deployment.decisions if last is None or _time(each.ts) > last.time)
            yield from (_scale_event(name, deployment, decision) for decision in decisions)
    elif status is not None and after.target is not None and before.target not in (None, after.target):
        message = f"From {before.target} to {after.target} instances."
        yield ObjectEvent(key=str(status.as_of), time=_time(now), type="Normal", reason="Scaled", message=message)


def _by_type(conditions: Iterable[Condition]) -> dict[str, Condition]:
    """The conditions that are not routine. An object has one of each type, so those of deployments are joined."""
    joined: dict[str, Condition] = {}
    for each in conditions:
        if not each.routine:
            message = f"{each.deployment}: {each.message}" if each.deployment else each.message
            other = joined.get(each.type)
            since, message = (
                (min(other.since, each.since), f"{other.message} {message}") if other else (each.since, message)
            )
            joined[each.type] = Condition(each.type, since, message)
    return joined


def _readiness(accepted: Verdict, stored: StoredOwner | None, problems: dict[str, Condition], now: float) -> Verdict:
    if accepted != ACCEPTED:
        return accepted
    if stale := freshness.warning([stored.heartbeat if stored else None], now):
        return Verdict("Unknown", "NoWorker", stale)
    if problem := next((each for each in problems.values() if each.type not in _WITHIN_SPEC), None):
        return Verdict("False", problem.type, problem.message)
    return Verdict("True", "Scaling", "Setpoint follows the spec.")


def _with_counts(shown: ObjectStatus, status: Status) -> ObjectStatus:
    if not isinstance(status, AppStatus):
        target = None if status.fixed else status.goal.instances
        return replace(shown, target=target, ready=status.fact.running, capacity=status.fact.capacity)
    deployments = {name: _summary(each) for name, each in status.deployments.items()}
    target = _total(each.target for each in deployments.values())
    ready = _total(each.ready for each in deployments.values())
    return replace(shown, target=target, ready=ready, deployments=deployments)


def _summary(deployment: DeploymentStatus) -> DeploymentSummary:
    last = deployment.decisions[-1] if deployment.decisions else None
    return DeploymentSummary(
        mode=deployment.mode,
        target=deployment.goal.target,
        replicas=deployment.fact.replicas,
        ready=deployment.fact.ready,
        last_scale=None if last is None else LastScale(time=_time(last.ts), reason=last.reason, detail=last.detail),
    )


def _condition_events(before: ObjectStatus, after: ObjectStatus, now: datetime) -> Iterator[ObjectEvent]:
    earlier, present = (
        {_key(each): each for each in status.conditions if each.type != _READY} for status in (before, after)
    )
    for key, each in present.items():
        if key not in earlier:
            expected = each.reason in (ACCEPTED.reason, DELETING.reason, "Pinned")
            yield ObjectEvent(
                key=key, time=now, type="Normal" if expected else "Warning", reason=each.reason, message=each.message
            )
    for key, each in earlier.items():
        if key not in present and each.type != _ACCEPTED:
            message = f"{each.type} no longer holds."
            yield ObjectEvent(key=f"{key} ended", time=now, type="Normal", reason="Resolved", message=message)


def _key(condition: ObjectCondition) -> str:
    """What tells one occurrence of a condition from another. Each edit of the spec gets its own verdict."""
    when = condition.observed_generation if condition.type == _ACCEPTED else condition.last_transition_time
    return f"{condition.type} {condition.reason} {when}"


def _scale_event(name: str, deployment: DeploymentStatus, decision: Decision) -> ObjectEvent:
    origin = "" if decision.previous in (None, decision.replicas) else f" from {decision.previous}"
    return ObjectEvent(
        key=f"{name} {decision.ts} {decision.replicas}",
        time=_time(decision.ts),
        type="Normal",
        reason="WouldScale" if deployment.mode == "shadow" else "Scaled",
        message=f"{name}{origin} to {decision.replicas} ({decision.reason}): {decision.detail}",
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _time(ts: float) -> datetime:
    return datetime.fromtimestamp(ts, UTC)
