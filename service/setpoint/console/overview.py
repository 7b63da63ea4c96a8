"""Every deployment and pool as a row, with what needs attention first."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import Literal, get_args

from msgspec import Struct

from setpoint.storage.summaries import DeploymentSummary, FixedCapacity, Summary
from setpoint_schemas.conditions import ConditionType
from setpoint_schemas.values import InstanceState, Mode

State = Literal["attention", "deleting", "rolling", "scaling", "pinned", "shadow", "steady"]
STATES: tuple[State, ...] = get_args(State)

_TRANSITIONAL: set[InstanceState] = {"queued", "requested", "allocated", "draining", "terminating"}


class Row(Struct, frozen=True, kw_only=True, gc=False):
    """`attention_since` is the start of the oldest condition that needs attention."""

    name: str
    state: State
    mode: Mode
    conditions: tuple[ConditionType, ...]
    attention_since: float | None


class DeploymentRow(Row, frozen=True, kw_only=True, gc=False):
    policy: str
    target: int | None
    replicas: int | None
    ready: int | None
    max_replicas: int
    load: float | None
    rate: float | None


class PoolRow(Row, frozen=True, kw_only=True, gc=False):
    instances: dict[InstanceState, int]
    hourly_cost: float | None
    launch_errors: int
    fixed: FixedCapacity | None


class Page(Struct, frozen=True):
    """`states` counts the rows that match the words searched for, whatever state was asked for."""

    matched: int
    offset: int
    rows: Sequence[Row]
    states: dict[State, int]


class Totals(Struct, frozen=True, kw_only=True):
    """Sums over all rows. `target` and `ready` leave out shadow mode, and `states` counts pools too."""

    deployments: int
    pools: int
    states: dict[State, int]
    target: int
    ready: int
    instances: int
    hourly_cost: float
    fixed_pools: int
    fixed: FixedCapacity


class Overview(Struct, frozen=True, kw_only=True):
    """`warning` says that the state is old. `incidents` need attention, and belong to no app or pool."""

    now: float
    warning: str | None
    incidents: list[str]
    totals: Totals
    deployments: list[DeploymentRow]
    pools: list[PoolRow]

    @property
    def attention(self) -> list[Row]:
        """The rows that need attention. Pools come first, since one pool's trouble may be that of many deployments."""
        by_kind = (takewhile(lambda row: row.state == "attention", rows) for rows in (self.pools, self.deployments))
        return list(chain.from_iterable(by_kind))


def rows_of(summary: Summary) -> Iterator[Row]:
    if summary.kind == "pool":
        yield _pool_row(summary)
        return
    app_conditions = summary.own_conditions
    for each in summary.deployments:
        conditions = app_conditions + each.conditions
        yield DeploymentRow(
            name=f"{summary.owner}/{each.name}",
            state=_state(each, conditions),
            mode=each.mode,
            conditions=conditions,
            attention_since=summary.attention_since or each.attention_since,
            policy=each.policy,
            target=each.target,
            replicas=each.replicas,
            ready=each.ready,
            max_replicas=each.max_replicas,
            load=each.load,
            rate=each.rate,
        )


def overview(rows: list[Row], now: float, warning: str | None, incidents: list[str]) -> Overview:
    # Only a problem moves a row up: one that jumped whenever it scaled would be hard to follow.
    ordered = sorted(rows, key=lambda row: row.state != "attention")
    deployments = [row for row in ordered if isinstance(row, DeploymentRow)]
    pools = [row for row in ordered if isinstance(row, PoolRow)]
    active = [row for row in deployments if row.mode == "active"]
    fixed = [row.fixed for row in pools if row.fixed]
    totals = Totals(
        deployments=len(deployments),
        pools=len(pools),
        states=_count_states(rows),
        target=sum(row.target or 0 for row in active),
        ready=sum(row.ready or 0 for row in active),
        instances=sum(row.instances.get("running", 0) for row in pools),
        hourly_cost=round(sum(row.hourly_cost or 0.0 for row in pools), 6),
        fixed_pools=len(fixed),
        fixed=FixedCapacity(_summed(each.capacity for each in fixed), _summed(each.granted for each in fixed)),
    )
    return Overview(now=now, warning=warning, incidents=incidents, totals=totals, deployments=deployments, pools=pools)


def search(rows: Sequence[Row], text: str, states: Container[State], offset: int, limit: int) -> Page:
    """Returns a page of the rows that have every word of `text` in their name or a condition, in any case."""
    for word in set(text.lower().split()):
        meant = {condition for condition in get_args(ConditionType) if word in condition.lower()}
        rows = [row for row in rows if word in row.name.lower() or (meant and not meant.isdisjoint(row.conditions))]
    matched = [row for row in rows if row.state in states]
    return Page(len(matched), offset, matched[offset : offset + limit], _count_states(rows))


def _summed(resources: Iterable[dict[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for name, amount in chain.from_iterable(each.items() for each in resources):
        sums[name] = round(sums.get(name, 0.0) + amount, 6)
    return sums


def _count_states(rows: Sequence[Row]) -> dict[State, int]:
    counts = Counter(row.state for row in rows)
    return {state: counts[state] for state in STATES if counts[state]}


def _state(deployment: DeploymentSummary, conditions: tuple[ConditionType, ...]) -> State:
    if deployment.attention_since is not None or any(condition != "Pinned" for condition in conditions):
        return "attention"
    if deployment.retiring:
        return "deleting"
    if deployment.mode == "shadow":
        return "shadow"
    if deployment.rollout not in (None, "partitioned"):
        return "rolling"
    if deployment.target is None or not deployment.target == deployment.replicas == deployment.ready:
        return "scaling"
    return "pinned" if conditions else "steady"


def _pool_row(pool: Summary) -> PoolRow:
    instances = pool.instances or {}
    held: dict[State, bool] = {
        "attention": bool(pool.conditions),
        "deleting": pool.deleting,
        "shadow": pool.mode == "shadow",
        "scaling": not _TRANSITIONAL.isdisjoint(instances),
    }
    return PoolRow(
        name=pool.owner,
        state=next((state for state, holds in held.items() if holds), "steady"),
        mode=pool.mode,
        conditions=pool.conditions,
        attention_since=pool.attention_since,
        instances=instances,
        hourly_cost=pool.hourly_cost,
        launch_errors=pool.launch_errors,
        fixed=pool.fixed,
    )
