"""The three-way comparison: what was last applied, what is wanted, and what the backend reports."""

from collections.abc import Container
from typing import Any

from msgspec import Struct

from setpoint.core.controllers.config.tree import ABSENT, leaves, lookup, same, under
from setpoint.core.controllers.config.unordered import in_order_of
from setpoint_schemas.config_paths import join_path, split_path
from setpoint_schemas.specs import ConfigRules
from setpoint_schemas.values import Opaque


class Difference(Struct):
    """The paths that are out of step: `edited` in the spec, `drifted` on the backend, or to be `unset`."""

    edited: Opaque = {}
    drifted: Opaque = {}
    unset: list[str] = []
    immutable: list[str] = []  # These have drifted too, but sending one would only get the rest of the update refused.

    @property
    def values(self) -> Opaque:
        return dict(sorted((self.edited | self.drifted).items()))

    @property
    def paths(self) -> list[str]:
        """The paths that an update would touch."""
        return sorted([*self.edited, *self.drifted, *self.unset])


def compare(
    applied: Opaque, wanted: Opaque, observed: Opaque, rules: ConfigRules, unconfirmed: Container[str] = ()
) -> Difference:
    """`applied` holds values by path. The `unconfirmed` paths among them were sent, but may not have arrived."""
    difference = Difference()
    for path, value in leaves(wanted):
        seen, input_only = lookup(observed, path), under(path, rules.input_only)
        before = applied.get(path, ABSENT)
        if under(path, rules.unordered):
            before, seen = in_order_of(value, before, same), in_order_of(value, seen, _kept)
        if path in unconfirmed or not same(value, before):
            if input_only or not (isinstance(seen, dict) if value == {} else same(value, seen)):
                difference.edited[path] = value
        elif not input_only and _drifted(value, seen):
            if under(path, rules.immutable):
                difference.immutable.append(path)
            else:
                difference.drifted[path] = value
    removed = {
        root
        for path in applied
        if (root := removed_root(path, wanted)) is not None
        and (under(path, rules.input_only) or lookup(observed, path) is not ABSENT)
    }
    difference.unset = sorted(removed)
    return difference


def removed_root(path: str, wanted: Opaque) -> str | None:
    """The highest part of `path` that is no longer wanted. None if it is wanted, or a value takes its place."""
    keys = split_path(path)
    node: Any = wanted
    for depth, key in enumerate(keys, start=1):
        if not isinstance(node, dict):
            return None
        if key not in node:
            return join_path(keys[:depth])
        node = node[key]
    return None


def _kept(value: object, seen: object) -> bool:
    return not _drifted(value, seen)


def _drifted(value: object, seen: object) -> bool:
    if seen is ABSENT:
        return bool(value)  # Many backends leave out null, false, zero and whatever is empty.
    if isinstance(value, dict) and isinstance(seen, dict):  # They also add fields, even to the items of a list.
        return any(_drifted(each, seen.get(key, ABSENT)) for key, each in value.items())
    if isinstance(value, list) and isinstance(seen, list):
        return len(value) != len(seen) or any(map(_drifted, value, seen))
    return not same(value, seen)
