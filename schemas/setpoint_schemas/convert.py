"""From what people write to structs: forgiving about spelling, exact about the cause of an error.

msgspec checks each value. The walk is ours, because msgspec's paths leave out mapping keys and it knows no durations.
"""

import difflib
from collections.abc import Iterable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo

from setpoint_schemas.errors import Refused, join, refusal, shown
from setpoint_schemas.json_values import native
from setpoint_schemas.quantities import parse_quantity
from setpoint_schemas.times import parse_duration, parse_time
from setpoint_schemas.values import NAME_PATTERN, PERCENT_PATTERN

T = TypeVar("T")

_PARSERS = {"duration": parse_duration, "time": parse_time, "quantity": parse_quantity}
_PATTERNS = {
    NAME_PATTERN: "a name of 1 to 63 letters, digits, '_', '-' and '.'",
    PERCENT_PATTERN: "a share such as 25%",
}
_NOUNS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", bytes: "base64 text"}


def convert(written: object, kind: type[T], *, ignore_unknown: bool = False) -> T:
    """A value of `kind`, from decoded JSON or YAML. Raises `Refused`, naming the path of the first wrong field."""
    result: T = _Walk(ignore_unknown).value(written, kind, "")
    return result


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown word: the nearest known one, or else the choices."""
    spellings = {_bare(name): name for name in known}
    if nearest := difflib.get_close_matches(_bare(str(word)[:100]), spellings, n=1):
        return f"did you mean {spellings[nearest[0]]}?"
    names = list(spellings.values())
    return f"the choices are {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}" if names else "there are none"


class _Walk:
    def __init__(self, ignore_unknown: bool) -> None:
        self._ignore_unknown = ignore_unknown

    def value(self, written: object, annotation: Any, path: str) -> Any:
        written = native(written)
        kind, metas = _unwrap(annotation)
        origin = get_origin(kind)
        if kind is Any:
            return written
        if origin in (Union, UnionType):
            return self._one_of(written, get_args(kind), path)
        if origin is dict:
            keys, values = get_args(kind)
            return {
                _leaf(key, keys, path): self.value(item, values, join(path, key))
                for key, item in _sized(written, dict, metas, path).items()
            }
        if origin in (list, tuple):
            items = enumerate(_sized(written, list, metas, path))
            return origin(self.value(item, get_args(kind)[0], f"{path}[{index}]") for index, item in items)
        return self._struct(written, kind, path) if _is_struct(kind) else _leaf(written, annotation, path)

    def _one_of(self, written: object, members: tuple[Any, ...], path: str) -> Any:
        if written is None and NoneType in members:
            return None
        choices = [member for member in members if member is not NoneType]
        if len(choices) == 1:
            return self.value(written, choices[0], path)
        if all(map(_is_struct, choices)):
            return self._struct(written, tagged(_sized(written, dict, (), path), choices, path), path)
        for choice in choices:
            try:
                return _leaf(written, choice, path)
            except Refused:
                continue
        raise refusal(path, f"expected {', or '.join(map(_expected, choices))}, got {shown(written)}")

    def _struct(self, written: object, kind: type[Struct], path: str) -> Struct:
        fields, values = _fields(kind), {}
        for key, item in _sized(written, dict, (), path).items():
            if field := fields.get(key):
                if item is not None or _nullable(field):  # In YAML, a key with nothing after it is null.
                    values[field.name] = self.value(item, field.type, join(path, key))
            elif not self._ignore_unknown and key != kind.__struct_config__.tag_field:
                raise refusal(join(path, key), f"unknown field; {suggest(key, fields)}")
        if missing := [key for key, field in fields.items() if field.required and field.name not in values]:
            raise refusal(join(path, missing[0]), "this field is required")
        try:
            return kind(**values)
        except ValueError as error:
            raise refusal(path, str(error)) from None


def tagged(written: dict[str, Any], choices: Iterable[type[T]], path: str = "") -> type[T]:
    """The struct that `type` names. Without a `type`, the one that is marked `implied`."""
    kinds = {kind.__struct_config__.tag: kind for kind in choices}  # type: ignore[attr-defined]
    tag = written.get("type")
    if tag is None:
        tag = next((tag for tag, kind in kinds.items() if getattr(kind, "implied", False)), None)
    if tag is None:
        raise refusal(join(path, "type"), "this field is required")
    if not isinstance(tag, str) or tag not in kinds:
        raise refusal(join(path, "type"), f"unknown type {shown(tag)}; {suggest(tag, kinds)}")
    return kinds[tag]


def _leaf(written: object, annotation: Any, path: str) -> Any:
    kind, metas = _unwrap(annotation)
    value = written
    if spelling := _spelling(metas):
        try:
            value = _PARSERS[spelling](written)
        except Refused as error:
            raise refusal(path, f"{error}, got {shown(written)}") from None
    elif kind is str and isinstance(written, int | float) and not isinstance(written, bool):
        value = str(written)
    try:
        return msgspec.convert(value, annotation, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise refusal(path, f"expected {_expected(annotation)}, got {shown(written)}") from None


def _spelling(metas: tuple[Meta, ...]) -> str | None:
    return next((meta.extra["kind"] for meta in metas if meta.extra), None)


def _expected(annotation: Any) -> str:
    kind, metas = _unwrap(annotation)
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(str, get_args(kind)))
    for meta in metas:
        low, high = (meta.gt if meta.ge is None else meta.ge), (meta.lt if meta.le is None else meta.le)
        if meta.pattern:
            return _PATTERNS.get(meta.pattern, f"text that matches {meta.pattern}")
        if meta.max_length:
            return f"text of {meta.min_length or 0} to {meta.max_length} characters"
        if low is not None:
            unit = " of seconds" if _spelling(metas) in ("duration", "time") else ""
            start = "above" if meta.ge is None else "from"
            end = "" if high is None else f" and {'below' if meta.le is None else 'up to'} {high:.10g}"
            return f"{_NOUNS[kind]}{unit} {start} {low:g}{end}"
    return _NOUNS.get(kind, str(kind))


def _sized(written: Any, kind: type, metas: tuple[Meta, ...], path: str) -> Any:
    if not isinstance(written, kind):
        raise refusal(path, f"expected {'a mapping' if kind is dict else 'a list'}, got {shown(written)}")
    size = len(written)  # type: ignore[arg-type]
    for meta in metas:
        if meta.max_length is not None and size > meta.max_length:
            raise refusal(path, f"has {size} entries, and the limit is {meta.max_length}")
        if meta.min_length is not None and size < meta.min_length:
            raise refusal(path, f"needs at least {meta.min_length} {'entry' if meta.min_length == 1 else 'entries'}")
    return written


@cache
def _fields(kind: type[Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _nullable(field: FieldInfo) -> bool:
    return NoneType in get_args(_unwrap(field.type)[0])


def _unwrap(annotation: Any) -> tuple[Any, tuple[Meta, ...]]:
    if get_origin(annotation) is Annotated:
        return annotation.__origin__, annotation.__metadata__
    return annotation, ()


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _bare(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
