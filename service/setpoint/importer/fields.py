"""A manifest's fields, with a record of those that have been read."""

from collections.abc import Iterator
from typing import Any

from setpoint_schemas.convert import convert
from setpoint_schemas.errors import Refused, join, refusal
from setpoint_schemas.values import Opaque

_REQUIRED: Any = object()


class Fields:
    """One mapping in a manifest. `path` says where it is."""

    def __init__(self, written: Opaque, path: str) -> None:
        self.path = path
        self._unread = {key: value for key, value in written.items() if value not in (None, "", {}, [])}
        self._parts: list[Fields] = []

    def take(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        """Reads a field as a `kind`. Raises `Refused` if it is wrong, or is missing and has no default."""
        if key not in self._unread:
            if default is _REQUIRED:
                raise refusal(join(self.path, key), "this field is required")
            return default
        try:
            return convert(self._unread.pop(key), kind)
        except Refused as error:
            raise refusal(join(self.path, key), str(error)) from None

    def part(self, key: str) -> "Fields":
        self._parts.append(part := Fields(self.take(key, Opaque, {}), join(self.path, key)))
        return part

    def parts(self, key: str) -> list["Fields"]:
        path = join(self.path, key)
        parts = [Fields(each, f"{path}[{index}]") for index, each in enumerate(self.take(key, list[Opaque], []))]
        self._parts += parts
        return parts

    def skip(self) -> None:
        """Counts all that is left as read, because the caller has reported the whole mapping."""
        self._unread, self._parts = {}, []

    def unread(self) -> Iterator[str]:
        """The paths of the fields that nobody has read. Their values may be secret, so they are not given."""
        yield from (join(self.path, key) for key in self._unread)
        for part in self._parts:
            yield from part.unread()
