"""The dotted paths of `config_rules` and `config.update`. A dot or a backslash inside a key follows a backslash."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

_KEY = re.compile(r"((?:[^.\\]|\\.)*)\.", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)


def join_path(keys: Iterable[str]) -> str:
    return ".".join(key.replace("\\", "\\\\").replace(".", "\\.") for key in keys)


def split_path(path: str) -> list[str]:
    return [_ESCAPED.sub(r"\1", key) for key in _KEY.findall(f"{path}.")]


def updated(config: Mapping[str, Any], values: Mapping[str, Any], unset: Iterable[str]) -> dict[str, Any]:
    """A copy of `config` after a `config.update`."""
    result = copy.deepcopy(dict(config))
    for path in unset:
        *parents, last = split_path(path)
        node: Any = result
        for key in parents:
            node = node.get(key) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.pop(last, None)
    for path, value in values.items():
        *parents, last = split_path(path)
        node = result
        for key in parents:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[last] = copy.deepcopy(value)
    return result
