"""The values of flags."""

from setpoint_schemas import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.values import Duration


def seconds(flag: str, written: str) -> float:
    try:
        return convert(written, Duration)
    except Refused as error:
        raise Refused(f"{flag}: {error}") from None
