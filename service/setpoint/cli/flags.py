"""The values of flags and arguments."""

from typing import Any

from setpoint_schemas import Refused
from setpoint_schemas.convert import convert


def argument(name: str, written: object, kind: Any) -> Any:
    """A word of the command line, read as a spec's field of that kind would be."""
    try:
        return convert(written, kind)
    except Refused as error:
        raise Refused(f"{name}: {error}") from None
