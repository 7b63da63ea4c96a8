"""Free-form data (templates, config, params), checked so that it can always be stored and sent."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from setpoint_schemas.errors import Refused, join, refusal, shown
from setpoint_schemas.values import MAX_DEPTH, MAX_EVENT_BYTES

_MAX_VALUES = MAX_EVENT_BYTES // 2


def native(value: Any) -> Any:
    """Python's own number or list for one of numpy's, or of any library with `tolist`. Others are returned as is."""
    return value.tolist() if hasattr(value, "tolist") else value


def to_builtins(struct: object) -> Any:
    """The fields of a struct that a user built, and may have filled with numpy's numbers."""
    return msgspec.to_builtins(struct, enc_hook=native_or_refuse)


def native_or_refuse(value: object) -> Any:
    """The hook that msgspec calls with a value that it cannot encode."""
    if (plain := native(value)) is value:
        raise TypeError(f"expected a value that JSON can hold, got {type(value).__name__}")
    return plain


def json_copy(value: object, path: str = "") -> Any:
    """A private copy made only of JSON's types. Keys that are numbers become text."""
    remaining = _MAX_VALUES  # Shared references, such as YAML's aliases, can make a small document vast.

    def copy(value: object, path: str, depth: int) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise Refused(f"the document expands to more than {_MAX_VALUES} values")
        if depth > MAX_DEPTH:
            raise refusal(path, f"nested more than {MAX_DEPTH} levels deep")
        value = native(value)
        if isinstance(value, Mapping):
            return {_key(key, path): copy(item, join(path, key), depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
        return _scalar(value, path)

    return copy(value, path, 0)


def _key(key: object, path: str) -> str:
    scalar = _scalar(native(key), path)
    return shown(scalar) if isinstance(scalar, bool | None) else scalar if isinstance(scalar, str) else str(key)


def _scalar(value: object, path: str) -> object:
    match value:
        case None | bool():
            return value
        case int() if -(2**63) <= value < 2**63:
            return int(value)
        case int():
            raise refusal(path, "the number does not fit in 64 bits; put it in quotes")
        case float() if math.isfinite(value):
            return float(value)
        case float():
            raise refusal(path, f"expected a finite number, got {value}")
        case str():
            try:
                return value.encode().decode()
            except UnicodeEncodeError:
                raise refusal(path, "the text is not valid Unicode") from None
    raise refusal(path, f"expected text, a number, true, false, null, a list or a mapping, got {type(value).__name__}")
