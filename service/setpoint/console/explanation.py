"""Why this count, and why nothing is happening: a status document put into a few sentences."""

from collections.abc import Iterable

from msgspec import Struct

from setpoint.console.figures import amounts, money
from setpoint.console.learned import describe_learned
from setpoint.console.remedies import remedy
from setpoint_schemas.conditions import Condition, ConditionType, Wait
from setpoint_schemas.errors import counted
from setpoint_schemas.pool_status import Division, PoolStatus
from setpoint_schemas.status import AppStatus, DeploymentStatus


class Cause(Struct, frozen=True):
    """A condition, the deployment or pool that it is `of`, and what to do about it."""

    type: ConditionType
    of: str
    since: float
    message: str
    remedy: str


class Explanation(Struct, frozen=True, kw_only=True):
    """The explanation of a deployment, with its pool if it has one, or of a pool. `warning` marks old state."""

    name: str
    now: float
    as_of: float
    warning: str | None
    headline: str
    why: str
    causes: list[Cause]
    waiting: list[Wait]
    learned: dict[str, str] = {}
    deployment: DeploymentStatus | None = None
    pool: PoolStatus | None = None


def explain_deployment(
    app: AppStatus, deployment: str, pool: PoolStatus | None, now: float, warning: str | None
) -> Explanation:
    name, status = f"{app.app}/{deployment}", app.deployments[deployment]
    app_conditions = [each for each in app.conditions if each.deployment is None]
    causes = _causes(name, [*app_conditions, *status.conditions])
    waiting = [Wait(f"for {wait.what}", wait.until) for wait in status.waiting]
    if status.pool is not None and _lacks_room(status):
        causes += _pool_causes(status.pool, pool, status, app.as_of)
        waiting += [Wait(f"pool {status.pool}: {wait.what}", wait.until) for wait in (pool.waiting if pool else ())]
    return Explanation(
        name=name,
        now=now,
        as_of=app.as_of,
        warning=warning,
        headline=f"{name} {_goal(status)}; {_fact(status)}.",
        why=" ".join(_reasons(status)),
        causes=causes,
        waiting=waiting,
        learned=describe_learned(status.learned),
        deployment=status,
        pool=pool,
    )


def explain_pool(pool: PoolStatus, now: float, warning: str | None) -> Explanation:
    fact, name = pool.fact, pool.pool
    seen = "has had no report of what runs"
    if pool.fixed:
        seen = f"has {amounts(fact.capacity) or 'nothing'} to divide"
    elif fact.running is not None:
        seen = f"runs {counted(fact.running, 'instance')}, and costs {money(fact.hourly_cost or 0)} an hour"
    qualifier = ", being deleted," if pool.deleting else ", in shadow mode," if pool.mode == "shadow" else ""
    return Explanation(
        name=name,
        now=now,
        as_of=pool.as_of,
        warning=warning,
        headline=f"Pool {name}{qualifier} {seen}.",
        why=" ".join(_pool_reasons(pool)),
        causes=_causes(name, pool.conditions),
        waiting=pool.waiting,
        pool=pool,
    )


def _causes(name: str, conditions: Iterable[Condition]) -> list[Cause]:
    problems = (each for each in conditions if not each.routine)  # The rest shows among the waits.
    return [Cause(each.type, name, each.since, each.message, remedy(each.type, name)) for each in problems]


def _lacks_room(status: DeploymentStatus) -> bool:
    """Whether the deployment waits for capacity, so that its pool's conditions may be the cause."""
    if status.mode == "shadow":
        return False
    if status.fleet is not None:
        return bool(status.fleet.states.get("placing"))
    return (status.fact.ready or 0) < (status.goal.target or 0)


def _pool_causes(name: str, pool: PoolStatus | None, status: DeploymentStatus, as_of: float) -> list[Cause]:
    since = status.decisions[-1].ts if status.decisions else as_of
    if pool is None:
        return [Cause("WaitingForCapacity", name, since, f"There is no pool {name}.", "Apply it, or name another.")]
    repeated = {each.type for each in status.conditions if not each.routine} & {"WaitingForCapacity"}
    causes = _causes(name, (each for each in pool.conditions if each.type not in repeated))
    if pool.mode == "shadow" and not pool.fixed:
        message = "The pool is in shadow mode, so it launches nothing."
        causes.append(Cause("WaitingForCapacity", name, since, message, "Apply it with mode: active."))
    return causes


def _goal(status: DeploymentStatus) -> str:
    if status.retiring:
        return "is being removed"
    if (target := status.goal.target) is None:
        return "has no target yet"
    verb = "is in shadow mode, and recommends" if status.mode == "shadow" else "has a target of"
    return f"{verb} {counted(target, 'replica')}"


def _fact(status: DeploymentStatus) -> str:
    replicas, ready = status.fact.replicas, status.fact.ready
    if replicas is None or ready is None:
        return "no actuator has reported what runs"
    if any(condition.type == "ActuatorSilent" for condition in status.conditions):
        return f"{replicas} ran when the actuator last reported"
    return f"{ready} {'is' if ready == 1 else 'are'} ready, of {replicas} running"


def _reasons(status: DeploymentStatus) -> Iterable[str]:
    goal, held = status.goal, {condition.type for condition in status.conditions}
    last = status.decisions[-1].detail if status.decisions else None
    if status.retiring:
        yield "It is no longer in the spec, so the replicas that Setpoint started are stopped."
    elif "BudgetLimited" in held and (goal.target is None or goal.min_replicas == goal.max_replicas):
        yield next(each.message for each in status.conditions if each.type == "BudgetLimited")
    elif goal.target is None:
        needed = "a count from its policy" if status.policy == "custom" and status.inputs.fresh_sources else "a metric"
        yield f"With no initial_replicas, the first target needs {needed} or a report of what runs."
    elif "Pinned" in held:
        yield f"It is pinned at {goal.target}, over its policy and its bounds."
        if goal.advice:
            yield f"The {status.policy} policy says: {goal.advice}"
    elif ("MetricsStale" in held and goal.advice is None) or "PolicyFailed" in held:
        lacking = "an answer from its policy" if "PolicyFailed" in held else "usable metrics"
        yield f"Without {lacking}, it keeps to its last decision: {last}"
    elif goal.min_replicas == goal.max_replicas:
        yield f"min_replicas and max_replicas are both {goal.max_replicas}."
    elif goal.advice is None:
        yield f"Its last decision stands: {last}"
    else:
        yield goal.advice
        yield from _adjustments(status)
    if status.mode == "shadow":
        yield "No command is sent."


def _adjustments(status: DeploymentStatus) -> Iterable[str]:
    """Yields what lies between the policy's advice and the target."""
    goal = status.goal
    limits = {
        "min_replicas": f"min_replicas raises that to {goal.min_replicas}.",
        "max_replicas": f"max_replicas holds it to {goal.max_replicas}.",
        "variants": f"The cheapest mix of the app's variants makes it {goal.target}.",
        "ratio": f"The app's ratio makes it {goal.target}.",
        "budget": f"Pool {status.pool} grants it {goal.target}.",
        "max_total": f"The app's max_total holds it to {goal.target}.",
    }
    if goal.limited_by in limits:
        yield limits[goal.limited_by]
    if goal.overprovision and goal.limited_by not in ("max_replicas", "budget"):
        yield f"Spares add {'what max_replicas allows' if goal.target == goal.max_replicas else goal.overprovision}."


def _pool_reasons(pool: PoolStatus) -> Iterable[str]:
    goal = pool.goal
    if pool.fixed and pool.division is not None:
        yield from _division_reasons(pool.division, pool.mode == "shadow")
    elif pool.deleting:
        yield "Its instances are drained and terminated, and then it is forgotten."
    elif goal.demand:
        yield f"It is asked for {amounts(goal.demand)}, and plans on {counted(goal.instances, 'instance')}."
        if goal.unmet:
            yield f"It has found no room for {amounts(goal.unmet)}."
    else:
        yield "Nothing is asked of it."
        if goal.instances:
            yield "Instances stay while they are busy, within idle_timeout, or for their type's min."
    if pool.would_launch:
        yield f"It would launch {', '.join(f'{count} x {name}' for name, count in pool.would_launch.items())}."


def _division_reasons(division: Division, shadow: bool) -> Iterable[str]:
    if not division.deployments:
        yield "No deployment names it."
        return
    asked = f"It is asked for {amounts(division.wanted) or 'nothing'} by {counted(division.deployments, 'deployment')}"
    yield f"{asked}, and {'would grant' if shadow else 'grants'} {amounts(division.granted) or 'nothing'}."
    if division.granted != division.wanted:
        yield "Pins are served first, then minimums, then the rest; each by priority, and then by weight."
