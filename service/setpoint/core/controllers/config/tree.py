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
    """The value at `path`, or `ABSENT`."""
    node: Any = tree
    for key in split_path(path):
        node = node.get(key, ABSENT) if isinstance(node, dict) else ABSENT
    return node


def under(path: str, roots: Iterable[str]) -> bool:
    """Whether `path` is one of `roots`, or lies below one."""
    return any(path == root or path.startswith(f"{root}.") for root in roots)


def same(left: object, right: object) -> bool:
    """Equality as JSON has it: 1 is 1.0, but not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return len(left) == len(right) and all(same(value, right.get(key, ABSENT)) for key, value in left.items())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)
