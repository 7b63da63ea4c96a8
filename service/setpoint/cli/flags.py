"""The values of flags and arguments."""

from typing import Any

from setpoint_schemas import Refused
from setpoint_schemas.convert import convert


def argument(name: str, written: object, kind: Any) -> Any:
    """Reads a word of the command line as a spec's field of that kind would be read."""
    try:
        return convert(written, kind)
    except Refused as error:
        raise Refused(f"{name}: {error}") from None
