"""What an apply would do, found by applying it to a copy of the owner's state."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from setpoint.core.app import App
from setpoint.core.config.tree import ABSENT, same, under
from setpoint.core.deployment import Deployment
from setpoint.core.engine import Engine
from setpoint.core.owner import Owner, dump, load
from setpoint.core.replicas.fleet import Fleet
from setpoint_schemas.commands import Command, InstanceDrain, InstanceLaunch, InstanceTerminate, Scale
from setpoint_schemas.config_paths import join_path
from setpoint_schemas.events import Apply
from setpoint_schemas.plain import counted
from setpoint_schemas.specs import AppSpec, Spec
from setpoint_schemas.values import Opaque

HIDDEN = "(hidden)"


class Change(Struct, frozen=True):
    action: Literal["add", "change", "remove"]
    path: str
    before: Any
    after: Any


class Effect(Struct, frozen=True):
    """`count` is of replicas, instances or config paths. For `scale` it is the new target."""

    type: Literal["scale", "replace", "drop", "config", "launch", "drain", "terminate"]
    deployment: str | None
    count: int
    message: str


class Plan(Struct, frozen=True):
    kind: Literal["app", "pool"]
    name: str
    action: Literal["create", "update", "none"]
    changes: list[Change]
    effects: list[Effect]


def plan(stored: Owner | None, written: Opaque, now: float) -> Plan:
    """Raises `Refused` if the apply would be."""
    engine = Engine()
    if stored is not None:
        now = max(now, stored.as_of, stored.ordered_at)
        engine.restore(stored.name, dump(stored))
    event = Apply(ts=now, spec=written)
    engine.fold(event, now)
    applied = load(engine.snapshot(event.owner) or b"")
    accepted = None if stored is None else stored.accepted()
    old, new = None if accepted is None or accepted.deleting else accepted.spec, applied.accepted().spec
    kind: Literal["app", "pool"] = "app" if isinstance(new, AppSpec) else "pool"
    changes = [_discreet(change, old, new) for change in _changes(old or ABSENT, new, ()) if change.path != kind]
    if old is not None and not changes:
        return Plan(kind, event.owner, "none", [], [])
    effects = list(_first_orders(engine.tick(now).commands))
    if stored is not None and isinstance(stored.subject, App) and isinstance(applied.subject, App):
        for name, before in stored.subject.deployments.items():
            effects += _effects(before, applied.subject.deployments[name])
    effects.sort(key=lambda effect: effect.deployment or "")
    return Plan(kind, event.owner, "create" if old is None else "update", changes, effects)


def _changes(old: Any, new: Any, keys: tuple[str, ...]) -> Iterator[Change]:
    """Defaults are spelled out where they are replaced, and left out of what is added or removed whole."""
    if isinstance(old, Struct) and type(old) is type(new):
        for field in msgspec.structs.fields(old):
            yield from _changes(getattr(old, field.name), getattr(new, field.name), (*keys, field.encode_name))
        return
    if isinstance(old, Struct) or isinstance(new, Struct) or not (isinstance(old, dict) and isinstance(new, dict)):
        old, new = (side if side is ABSENT else msgspec.to_builtins(side) for side in (old, new))
    sides = [side for side in (old, new) if side is not ABSENT]
    if all(isinstance(side, dict) for side in sides) and any(sides):
        old, new = ({} if side is ABSENT else side for side in (old, new))
        for key in old | new:
            yield from _changes(old.get(key, ABSENT), new.get(key, ABSENT), (*keys, key))
    elif old is ABSENT:
        yield Change("add", join_path(keys), None, new)
    elif new is ABSENT:
        yield Change("remove", join_path(keys), old, None)
    elif not same(old, new):
        yield Change("change", join_path(keys), old, new)


def _discreet(change: Change, *specs: Spec | None) -> Change:
    """What a backend never reports back is often a secret, and plans end up in logs."""
    secrets = [
        f"{join_path(('deployments', name, 'config'))}.{path}"
        for spec in specs
        if isinstance(spec, AppSpec)
        for name, deployment in spec.deployments.items()
        for path in deployment.config_rules.input_only
    ]
    if not under(change.path, secrets) and not any(under(secret, [change.path]) for secret in secrets):
        return change
    before, after = (None if side is None else HIDDEN for side in (change.before, change.after))
    return Change(change.action, change.path, before, after)


def _first_orders(commands: list[Command]) -> Iterator[Effect]:
    kinds = Counter(map(type, commands))
    for command in commands:
        if isinstance(command, Scale):
            origin = "" if command.previous is None else f" from {command.previous}"
            sentence = f"The target goes{origin} to {command.replicas}. {command.detail}"
            yield Effect("scale", command.deployment, command.replicas, sentence)
        elif isinstance(command, InstanceLaunch):
            shape = ", ".join(f"{count} {node_type}" for node_type, count in command.shape.items())
            yield Effect("launch", None, sum(command.shape.values()), f"It launches {shape}.")
    if drains := kinds[InstanceDrain]:
        yield Effect("drain", None, drains, f"It drains {counted(drains, 'instance')}.")
    if terminations := kinds[InstanceTerminate]:
        yield Effect("terminate", None, terminations, f"It terminates {counted(terminations, 'instance')}.")


def _effects(before: Deployment, after: Deployment) -> Iterator[Effect]:
    if after.retiring:
        if not before.retiring:
            yield _dropped(before)
    elif after.spec.mode == "active":
        yield from _replacements(before, after)
        yield from _config_update(before, after)


def _dropped(deployment: Deployment) -> Effect:
    fleet = deployment.control
    if not isinstance(fleet, Fleet) or deployment.spec.mode == "shadow":
        return Effect("drop", deployment.name, 0, "It is dropped. What runs is left as it stands.")
    count = fleet.count_own()
    return Effect("drop", deployment.name, count, f"It is dropped, which stops {counted(count, 'replica')}.")


def _replacements(before: Deployment, after: Deployment) -> Iterator[Effect]:
    if not isinstance(before.control, Fleet) or not isinstance(after.control, Fleet):
        return
    was, census = before.control.census(before.spec), after.control.census(after.spec)
    version, outdated, held = census.versions.in_force, census.count("outdated"), census.count("held")
    under_way = before.spec.mode == "active" and version == was.versions.in_force and outdated <= was.count("outdated")
    if under_way or not outdated:
        return
    pace = f"with at most {census.surge} extra and {census.unavailable} unavailable"
    sentence = f"It replaces {counted(outdated, 'replica')} with version {version}, "
    sentence += "once the whole new set is ready." if census.blue_green else f"{pace}."
    yield Effect("replace", after.name, outdated, sentence + (f" The partition holds {held} back." if held else ""))


def _config_update(before: Deployment, after: Deployment) -> Iterator[Effect]:
    if before.spec.mode == "active" and same(before.spec.config, after.spec.config):
        return
    difference = after.config.difference(after.spec)
    if difference.paths:
        parts = (("sets", list(difference.values)), ("unsets", difference.unset))
        actions = " and ".join(f"{verb} {', '.join(paths)}" for verb, paths in parts if paths)
        yield Effect("config", after.name, len(difference.paths), f"A config update {actions}.")
