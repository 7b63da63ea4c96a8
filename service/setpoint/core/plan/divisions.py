"""Whom some applies would shrink or grow, found by dividing a copy of each pool again."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from setpoint.core.apps.app import App
from setpoint.core.engine.engine import Engine
from setpoint.core.engine.owner import Owner
from setpoint.core.plan.dry_run import UNANSWERED_TICK, Plan, PlannedChange, engine_with
from setpoint.core.pools.fixed import FixedPool
from setpoint.core.pools.pool import Pool
from setpoint_schemas.events import Apply, Event
from setpoint_schemas.specs import AppSpec, Spec
from setpoint_schemas.values import Opaque


def pools_of(spec: Spec | None) -> set[str]:
    """The pools whose division a spec has a part in."""
    if isinstance(spec, AppSpec):
        return {each.pool for each in spec.deployments.values() if each.pool is not None}
    return set() if spec is None else {spec.name}


def with_divisions(
    plans: Sequence[Plan], written: Sequence[Opaque], stored: Mapping[str, Owner | None], now: float
) -> list[Plan]:
    """Adds the changes in each pool's division to the first of the plans that cause them.

    `written` has the spec behind each plan. `stored` has the plans' owners, and the pools that they name.
    """
    now = max([now, *(max(owner.as_of, owner.applied_at) for owner in stored.values() if owner)])
    pools = {name: engine_with(owner) for name, owner in stored.items() if owner and not isinstance(owner.state, App)}
    before = {name: _granted(engine, name, now) for name, engine in pools.items()}
    causes: dict[str, int] = {}
    for index, (plan, spec) in sorted(
        enumerate(zip(plans, written, strict=True)), key=lambda it: it[1][0].kind == "app"
    ):
        if not plan.live:
            continue
        events = _requests(spec, stored.get(plan.name), now) if plan.kind == "app" else [Apply(ts=now, spec=spec)]
        for event in events:
            pools.setdefault(event.owner or "", Engine()).fold(event, now)
            if plan.action != "none":
                causes.setdefault(event.owner or "", index)
    result = list(plans)
    for name, index in causes.items():
        changes = _changes(name, before.get(name, {}), _granted(pools[name], name, now))
        result[index] = replace(result[index], effects=[*result[index].effects, *changes])
    return result


def _requests(written: Opaque, stored: Owner | None, now: float) -> list[Event]:
    """What an app would tell its pools after the apply, and what it has told them already."""
    engine, event = engine_with(stored), Apply(ts=now, spec=written)
    engine.fold(event, now)
    messages, owner = engine.tick(now, UNANSWERED_TICK).messages, engine.owner(event.owner)
    deployments = owner.state.deployments.values() if owner and isinstance(owner.state, App) else ()
    return [*messages, *(each.budget.sent for each in deployments if each.budget.sent)]


def _granted(engine: Engine, name: str, now: float) -> dict[str, tuple[int, int]]:
    """What each deployment gets once room has changed hands, and what it wants."""
    engine.tick(now)
    pool = owner.state if (owner := engine.owner(name)) else None
    if not isinstance(pool, Pool | FixedPool):
        return {}
    return {
        deployment: (share.wanted if share.granted is None else share.entitled, share.wanted)
        for deployment, share in pool.shares.by_name.items()
    }


def _changes(
    pool: str, before: Mapping[str, tuple[int, int]], after: Mapping[str, tuple[int, int]]
) -> Iterator[PlannedChange]:
    for deployment, (count, wanted) in sorted(after.items()):
        had, had_wanted = before.get(deployment, (None, None))
        if had != count and (count < wanted or had != had_wanted):
            verb = "gets" if had is None else f"{'shrinks' if count < had else 'grows'} from {had} to"
            message = f"In pool {pool} it {verb} {count}, of the {wanted} that it wants."
            yield PlannedChange("budget", deployment, count, message)
