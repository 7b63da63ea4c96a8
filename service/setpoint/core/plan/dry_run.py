"""What an apply would do, found by applying it to a copy of the owner's state."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from setpoint.core.apps.app import App
from setpoint.core.apps.deployment import Deployment
from setpoint.core.controllers.config.tree import same
from setpoint.core.controllers.replicas.classification import BUDGETED, RolloutView
from setpoint.core.engine.engine import Engine
from setpoint.core.engine.owner import Owner, dump, load
from setpoint.core.plan.spec_diff import Change, spec_diff
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import Command, InstanceDrain, InstanceLaunch, InstanceTerminate, Scale
from setpoint_schemas.errors import counted
from setpoint_schemas.events import Apply
from setpoint_schemas.messages import Tick
from setpoint_schemas.specs import AppSpec
from setpoint_schemas.values import Opaque

UNANSWERED_TICK = Tick(ts=0.0, phased=True)  # An app is planned by itself, so it must not wait for its pool.


class PlannedChange(Struct, frozen=True):
    """One effect of an apply. `count` is the new target for `scale` and `budget`, else how many things change."""

    type: Literal["scale", "replace", "drop", "config", "budget", "launch", "drain", "terminate"]
    deployment: str | None
    count: int | None
    message: str


class Plan(Struct, frozen=True):
    """What an apply would change in the spec, and its effects on what runs.

    Without `live`, what runs is unknown. The changes are still exact, but the effects follow from the specs alone.
    """

    kind: Literal["app", "pool"]
    name: str
    action: Literal["create", "update", "delete", "none"]
    live: bool
    changes: list[Change]
    effects: list[PlannedChange]


def plan(written: Opaque, announced: AcceptedSpec | None, stored: Owner | None, now: float) -> Plan:
    """`announced` is from the specs topic and `stored` from the store. Raises `Refused` if the apply would be."""
    before = _newest(announced, stored, now)
    if before is not None:
        now = max(now, before.as_of, before.applied_at)
    engine, event = engine_with(before), Apply(ts=now, spec=written)
    engine.fold(event, now)
    after = load(engine.snapshot(event.owner) or b"")
    accepted, new = before and before.accepted(), after.accepted().spec
    old = accepted.spec if accepted and not accepted.deleting else None
    assert new is not None
    kind: Literal["app", "pool"] = "app" if isinstance(new, AppSpec) else "pool"
    live, changes = before is None or _knows_what_runs(before, now), spec_diff(old, new)
    if old is not None and not changes:
        return Plan(kind, new.name, "none", live, [], [])
    effects = _caused_commands(engine_with(before), engine, now) if live else []
    if before is not None and isinstance(before.state, App) and isinstance(after.state, App):
        targets = {effect.deployment: effect.count for effect in effects}
        for name, was in before.state.deployments.items():
            effects += _deployment_effects(was, after.state.deployments[name], targets.get(name, was.target))
    effects.sort(key=lambda effect: effect.deployment or "")
    return Plan(kind, new.name, "create" if old is None else "update", live, changes, effects)


def _newest(announced: AcceptedSpec | None, stored: Owner | None, now: float) -> Owner | None:
    """The owner as a worker would find it: from the store, or from the spec if the store was lost or is older."""
    if announced is None or (stored is not None and stored.accepted_at >= announced.ts):
        return stored
    engine = Engine()
    engine.recover(announced, now)
    return engine.owner(announced.owner)


def engine_with(owner: Owner | None) -> Engine:
    engine = Engine()
    if owner is not None:
        engine.restore(owner.name, dump(owner))
    return engine


def _knows_what_runs(owner: Owner, now: float) -> bool:
    if now >= owner.clock.recovering_until:
        return True
    subject = owner.state
    return isinstance(subject, App) and all(
        each.controller.fact().replicas is not None for each in subject.deployments.values()
    )


def _caused_commands(untouched: Engine, applied: Engine, now: float) -> list[PlannedChange]:
    """The commands of the next tick that it would not send without the apply."""
    anyway = {
        (each.type, each.deployment, each.count)
        for each in _describe_commands(untouched.tick(now, UNANSWERED_TICK).commands)
    }
    changes = _describe_commands(applied.tick(now, UNANSWERED_TICK).commands)
    return [each for each in changes if (each.type, each.deployment, each.count) not in anyway]


def _describe_commands(commands: list[Command]) -> Iterator[PlannedChange]:
    by_type = Counter(map(type, commands))
    for command in commands:
        if isinstance(command, Scale):
            move = "is set" if command.previous in (None, command.replicas) else f"goes from {command.previous}"
            sentence = f"The target {move} to {command.replicas}. {command.detail}"
            yield PlannedChange("scale", command.deployment, command.replicas, sentence)
        elif isinstance(command, InstanceLaunch):
            shape = ", ".join(f"{count} {node_type}" for node_type, count in command.shape.items())
            yield PlannedChange("launch", None, sum(command.shape.values()), f"It launches {shape}.")
    if drains := by_type[InstanceDrain]:
        yield PlannedChange("drain", None, drains, f"It drains {counted(drains, 'instance')}.")
    if terminations := by_type[InstanceTerminate]:
        yield PlannedChange("terminate", None, terminations, f"It terminates {counted(terminations, 'instance')}.")


def _deployment_effects(before: Deployment, after: Deployment, target: int | None) -> Iterator[PlannedChange]:
    if after.retiring:
        if not before.retiring:
            yield _dropped(before)
    elif after.spec.mode == "active":
        yield from _config_update(before, after)
        was, view = before.controller.rollout_view(before.spec), after.controller.rollout_view(after.spec, target)
        if was is not None and view is not None:
            describe = _uncounted_replacements if after.controller.awaiting_inventory else _replacements
            yield from describe(after.name, was, view)


def _dropped(deployment: Deployment) -> PlannedChange:
    if deployment.spec.control == "count" or deployment.spec.mode == "shadow":
        return PlannedChange("drop", deployment.name, 0, "It is dropped. What runs is left as it stands.")
    count = None if deployment.controller.awaiting_inventory else deployment.controller.count_own()
    stopped = "the replicas that Setpoint started" if count is None else counted(count, "replica")
    return PlannedChange("drop", deployment.name, count, f"It is dropped, which stops {stopped}.")


def _replacements(name: str, was: RolloutView, view: RolloutView) -> Iterator[PlannedChange]:
    version, outdated, held = view.versions.in_force, view.count("outdated"), view.count("held")
    under_way = was.spec.mode == "active" and version == was.versions.in_force and outdated <= was.count("outdated")
    if outdated and not under_way:
        budgets = f"with at most {view.surge} extra and {view.unavailable} unavailable"
        sentence = f"It replaces {counted(outdated, 'replica')} with version {version}, "
        sentence += "once the whole new set is ready." if view.blue_green else f"{budgets}."
        yield PlannedChange(
            "replace", name, outdated, sentence + (f" The partition holds {held} back." if held else "")
        )
    elif was.spec.spot != view.spec.spot:
        on_spot, wanted = view.count(*BUDGETED, market="spot"), view.wanted("spot")
        if moved := min(abs(on_spot - wanted), abs(view.count(*BUDGETED, market="on_demand") - view.base_on_demand)):
            sentence = f"It moves {counted(moved, 'replica')} {'off' if on_spot > wanted else 'to'} spot."
            yield PlannedChange("replace", name, moved, sentence)


def _uncounted_replacements(name: str, was: RolloutView, view: RolloutView) -> Iterator[PlannedChange]:
    version = view.versions.in_force
    if (version, view.spec.pool) != (was.versions.in_force, was.spec.pool):
        yield PlannedChange("replace", name, None, f"It replaces the replicas with version {version}.")


def _config_update(before: Deployment, after: Deployment) -> Iterator[PlannedChange]:
    if before.spec.mode == "active" and same(before.spec.config, after.spec.config):
        return
    difference = after.config.difference(after.spec)
    if difference.paths:
        parts = (("sets", list(difference.values)), ("unsets", difference.unset))
        actions = " and ".join(f"{verb} {', '.join(paths)}" for verb, paths in parts if paths)
        yield PlannedChange("config", after.name, len(difference.paths), f"A config update {actions}.")
