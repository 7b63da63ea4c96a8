"""A custom policy's state as bytes. The state comes back exactly as it was returned, tuples and sets included."""

from typing import Any

from msgspec import msgpack

from setpoint_schemas.errors import Refused
from setpoint_schemas.values import MAX_DEPTH

MAX_STATE_BYTES = 64 * 1024

_CONTAINERS: tuple[type, ...] = (tuple, set, frozenset)  # The position is the stored code.
_SCALARS = (type(None), bool, int, float, str, bytes)


def freeze(state: dict[Any, Any]) -> bytes:
    room = MAX_STATE_BYTES  # Each value takes a byte at least, so this also ends the walk of a vast state early.

    def pack(value: Any, depth: int) -> Any:
        nonlocal room
        room -= 1
        if room < 0:
            raise Refused(f"its state is over the limit of {MAX_STATE_BYTES // 1024} KB")
        if depth > MAX_DEPTH:
            raise Refused(f"its state is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, dict):  # As pairs, because a key may be a tuple.
            return {"": [(pack(key, depth + 1), pack(item, depth + 1)) for key, item in value.items()]}
        if isinstance(value, list):
            return [pack(item, depth + 1) for item in value]
        if type(value) in _CONTAINERS:
            return {_CONTAINERS.index(type(value)): [pack(item, depth + 1) for item in value]}
        if type(value) in _SCALARS:
            return value
        if isinstance(value, float):  # NumPy's float64, for one.
            return float(value)
        raise Refused(f"its state holds a {type(value).__name__}; only Python's plain built-in types can be stored")

    try:
        data = msgpack.encode(pack(state, 0)) if state else b""
    except (OverflowError, UnicodeError) as error:
        raise Refused(f"its state cannot be stored: {error}") from None
    if len(data) > MAX_STATE_BYTES:
        raise Refused(f"its state is over the limit of {MAX_STATE_BYTES // 1024} KB")
    return data


def thaw(data: bytes) -> dict[Any, Any]:
    state: dict[Any, Any] = _unpack(msgpack.decode(data)) if data else {}
    return state


def _unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(item) for item in value]
    if isinstance(value, dict):
        ((code, items),) = value.items()
        return (dict if code == "" else _CONTAINERS[code])(map(_unpack, items))
    return value
