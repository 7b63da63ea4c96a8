"""What differs between two specs, path by path."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from setpoint.core.controllers.config.tree import ABSENT, same, under
from setpoint_schemas.config_paths import join_path
from setpoint_schemas.specs import AppSpec, Spec

HIDDEN = "(hidden)"


class Change(Struct, frozen=True):
    """One path at which two specs differ."""

    action: Literal["add", "change", "remove"]
    path: str
    before: Any
    after: Any


def spec_diff(old: Spec | None, new: Spec) -> list[Change]:
    """The changes from `old` to `new`. `input_only` values are hidden, since they are often secrets."""
    secrets = [
        f"{join_path(('deployments', name, 'config'))}.{path}"
        for spec in (old, new)
        if isinstance(spec, AppSpec)
        for name, deployment in spec.deployments.items()
        for path in deployment.config_rules.input_only
    ]
    changes = _changes(old or ABSENT, new, ())
    return [_redact(change, secrets) for change in changes if change.path not in ("app", "pool")]


def _changes(old: Any, new: Any, keys: tuple[str, ...]) -> Iterator[Change]:
    """The changes below `keys`. A default is shown where it is replaced, but not in a part added or removed whole."""
    if isinstance(old, Struct) and type(old) is type(new):
        for field in msgspec.structs.fields(old):
            yield from _changes(getattr(old, field.name), getattr(new, field.name), (*keys, field.encode_name))
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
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


def _redact(change: Change, secrets: list[str]) -> Change:
    if not under(change.path, secrets) and not any(under(secret, [change.path]) for secret in secrets):
        return change
    before, after = (None if side is None else HIDDEN for side in (change.before, change.after))
    return Change(change.action, change.path, before, after)
