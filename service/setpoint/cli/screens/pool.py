"""The details under a pool's explanation."""

from collections.abc import Iterator

from setpoint.cli.screens.layout import age, deadline, labelled, table, tally
from setpoint.console.figures import UNKNOWN, amounts, money
from setpoint_schemas.pool_status import BackoffStatus, PoolStatus

MAX_INSTANCES_SHOWN = 20
MAX_SHARES_SHOWN = 50


def details(pool: PoolStatus, now: float) -> Iterator[str]:
    yield from division(pool)
    if not pool.fixed:
        yield from _instances(pool, now)


def division(pool: PoolStatus) -> Iterator[str]:
    """Who wants what, who got what, and why."""
    if pool.division is None:
        return
    shown = pool.division.shares[:MAX_SHARES_SHOWN]
    yield from table(
        ["SHARE OF", "PRIORITY", "WEIGHT", "EACH", "MIN", "WANTS", "GRANTED", "HOLDS", "WHY"],
        [
            (
                each.deployment,
                each.priority,
                f"{each.weight:g}",
                amounts(each.resources),
                each.minimum,
                f"{each.wanted:,} (pinned)" if each.pinned else each.wanted,
                "no limit" if each.granted is None else each.granted,
                each.held,
                each.reason,
            )
            for each in shown
        ],
    )
    if (more := pool.division.deployments - len(shown)) > 0:
        yield f"and {more:,} more"


def _instances(pool: PoolStatus, now: float) -> Iterator[str]:
    goal, fact = pool.goal, pool.fact
    cap = "" if goal.max_hourly_cost is None else f" of at most {money(goal.max_hourly_cost)}"
    instances = f"instances {goal.instances:,} of at most {goal.max_instances:,}"
    replicas = f"replicas {goal.replicas:,}, {goal.waiting_replicas:,} without a place"
    yield labelled("Goal", f"{instances}; cost {money(goal.hourly_cost)}{cap} an hour; {replicas}")
    if fact.observed_at is None:
        yield labelled("Fact", "unknown: no actuator has reported")
    else:
        reported = f"reported {age(fact.observed_at, now)} ago"
        yield labelled("Fact", f"{tally(pool.states)}; cost {money(fact.hourly_cost)} an hour; {reported}")
        yield labelled("In use", f"{amounts(fact.used) or 'nothing'}; of {amounts(fact.capacity) or 'nothing'}")
    backoffs = {each.node_type: _backoff(each, now) for each in pool.backoffs}
    yield from table(
        ["NODE TYPE", "MARKET", "COST/H", "INSTANCES", "BACKOFF"],
        [
            (name, each.market, money(each.hourly_cost), tally(each.states), backoffs.get(name, UNKNOWN))
            for name, each in pool.node_types.items()
        ],
    )
    yield from launch_errors(pool, now)
    shown = pool.instances[:MAX_INSTANCES_SHOWN]
    yield from table(
        ["INSTANCE", "NODE TYPE", "STATE", "FOR", "CLOUD ID", "REPLICAS", "NOTE"],
        [
            (
                each.instance,
                each.node_type,
                each.state,
                age(each.since, now),
                each.cloud_id,
                each.replicas,
                each.notice or each.code,
            )
            for each in shown
        ],
    )
    if (more := sum(pool.states.values()) - len(shown)) > 0:
        yield f"and {more:,} more"


def launch_errors(pool: PoolStatus, now: float) -> Iterator[str]:
    yield from table(
        ["LAUNCH FAILED", "REQUEST", "NODE TYPE", "COUNT", "CODES", "MESSAGE"],
        [
            (
                f"{age(each.at, now)} ago",
                each.request_id,
                each.node_type,
                each.count,
                ",".join(each.codes),
                each.message,
            )
            for each in sorted(pool.launch_errors, key=lambda error: -error.at)
        ],
    )


def _backoff(backoff: BackoffStatus, now: float) -> str:
    if backoff.until is not None:
        return f"{backoff.code}, until {deadline(backoff.until, now)}"
    return f"{backoff.code}, a last resort until {deadline(backoff.shunned_until or now, now)}"
