"""The tables of `setpoint status`."""

from collections.abc import Iterable, Iterator

from setpoint.cli.screens.layout import age, labelled, table, tally, title
from setpoint.cli.screens.pool import division
from setpoint.console.figures import amounts, money
from setpoint.console.overview import DeploymentRow, Overview, PoolRow, Row, rows_of
from setpoint.storage.summaries import summarize
from setpoint_schemas.errors import counted
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.status import Status


def overview_screen(overview: Overview) -> Iterator[str]:
    totals = overview.totals
    yield from warned(overview.warning)
    yield from (labelled("Attention", incident, "yellow") for incident in overview.incidents)
    if not totals.states:
        yield "There are no apps or pools yet. Create one with `setpoint apply -f FILE`."
        return
    yield title(
        f"{counted(totals.deployments, 'deployment')} and {counted(totals.pools, 'pool')}: {tally(totals.states)}."
    )
    spending = f" {counted(totals.instances, 'instance')} running, at {money(totals.hourly_cost)} an hour."
    elastic = totals.pools > totals.fixed_pools
    yield f"{counted(totals.ready, 'replica')} ready, of {totals.target:,} wanted.{spending if elastic else ''}"
    yield from _tables([*overview.deployments, *overview.pools], conditions=())


def owner_screen(status: Status, warning: str | None, now: float) -> Iterator[str]:
    summary = summarize(status)
    yield from warned(warning)
    deleting = ", being deleted" if status.deleting else ""
    yield title(f"{summary.kind.capitalize()} {summary.owner}{deleting}, as of {age(status.as_of, now)} ago.")
    conditions = table(
        ["CONDITION", "OF", "FOR", "MESSAGE"],
        [
            (each.type, each.deployment or summary.owner, age(each.since, now), each.message)
            for each in status.conditions
        ],
    )
    shares = division(status) if isinstance(status, PoolStatus) else ()
    yield from _tables(list(rows_of(summary)), [*shares, *conditions])


def warned(warning: str | None) -> Iterable[str]:
    return [labelled("Warning", warning, "red"), ""] if warning else []


def _tables(rows: list[Row], conditions: Iterable[str]) -> Iterator[str]:
    yield from table(
        ["DEPLOYMENT", "STATE", "TARGET", "RUN", "READY", "MAX", "LOAD", "RATE", "POLICY", "CONDITIONS"],
        [
            (
                row.name,
                _state(row),
                row.target,
                row.replicas,
                row.ready,
                row.max_replicas,
                row.load,
                row.rate,
                row.policy,
                _conditions(row),
            )
            for row in rows
            if isinstance(row, DeploymentRow)
        ],
    )
    yield from table(
        ["POOL", "STATE", "COST/H", "LAUNCH ERRORS", "INSTANCES", "CONDITIONS"],
        [
            (row.name, _state(row), money(row.hourly_cost), row.launch_errors, _room(row), _conditions(row))
            for row in rows
            if isinstance(row, PoolRow)
        ],
    )
    yield from conditions
    if troubled := next((row for row in rows if row.state == "attention"), None):
        yield from ("", f"For causes and remedies: setpoint explain {troubled.name}")


def _state(row: Row) -> str:
    return f"{row.state},shadow" if row.mode == "shadow" != row.state else row.state


def _room(row: PoolRow) -> str:
    if row.fixed is None:
        return tally(row.instances)
    return f"fixed: {amounts(row.fixed.granted) or 'nothing'} granted, of {amounts(row.fixed.capacity) or 'nothing'}"


def _conditions(row: Row) -> str:
    return ",".join(row.conditions)
