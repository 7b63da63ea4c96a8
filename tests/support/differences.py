"""Stored state as plain documents, and how two of them differ."""

import msgspec

from setpoint.core.base.sentence import Sentence
from setpoint.core.metrics.history import ChartHistory
from setpoint.core.policies.custom import CustomPolicy
from setpoint.core.policies.custom_state import thaw


def spelled_out(value):
    """Every field by its stored name, even where it is stored by position, left out, or packed in bytes."""
    match value:
        case Sentence():
            return str(value)
        case ChartHistory():
            return {"due": value.due, "points": spelled_out(value.points())}
        case CustomPolicy():
            return _fields(value) | {"state": spelled_out(thaw(value.state))}
        case msgspec.Struct():
            return _fields(value)
        case dict():
            return {str(key): spelled_out(item) for key, item in value.items()}
        case set() | frozenset():
            return sorted(map(spelled_out, value), key=repr)
        case list() | tuple():
            return [spelled_out(item) for item in value]
    return value


def _fields(struct):
    """The attributes of the schemas' structs are public, so those are held to their own names."""
    tag, public = struct.__struct_config__.tag, type(struct).__module__.startswith("setpoint_schemas")
    names = struct.__struct_fields__ if public else struct.__struct_encode_fields__
    return ({"(tag)": tag} if tag else {}) | spelled_out(dict(zip(names, msgspec.structs.astuple(struct), strict=True)))


def differences(then, now, path=""):
    """Where `now` lacks or contradicts what was there `then`. It may have gained fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, item in then.items():
            yield from differences(item, now[key], f"{path}/{key}") if key in now else [f"{path}/{key} is gone"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif then != now:
        yield f"{path} was {then!r:.80}, and is {now!r:.80}"
