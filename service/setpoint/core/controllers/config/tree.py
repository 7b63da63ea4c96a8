"""Looking into JSON documents by dotted path."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from setpoint_schemas.config_paths import join_path, split_path
from setpoint_schemas.values import Opaque

ABSENT: Final = object()


def leaves(tree: Opaque, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each path with its value. A list is one value, and so is an empty mapping."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, key))
        else:
            yield join_path((*above, key)), value


def lookup(tree: Opaque, path: str) -> Any:
    """The value there, or `ABSENT`."""
    node: Any = tree
    for key in split_path(path):
        node = node.get(key, ABSENT) if isinstance(node, dict) else ABSENT
    return node


def under(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(f"{root}.") for root in roots)


def same(ours: object, theirs: object) -> bool:
    """Equality as JSON has it: 1 is 1.0, but not true."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return len(ours) == len(theirs) and all(same(value, theirs.get(key, ABSENT)) for key, value in ours.items())
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours == theirs and isinstance(ours, bool) == isinstance(theirs, bool)
