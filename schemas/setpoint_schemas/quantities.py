"""Kubernetes' quantities, such as `50m` and `2Gi`."""

import re
from decimal import Decimal

from setpoint_schemas.errors import Refused
from setpoint_schemas.times import parse_number

_DECIMAL = {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)}
_BINARY = {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", start=1)}
_FACTORS = _DECIMAL | _BINARY
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20}))([A-Za-z]{1,2})")


def parse_quantity(written: object) -> float:
    if (number := parse_number(written)) is not None:
        return number
    match = _QUANTITY.fullmatch(written.strip()) if isinstance(written, str) else None
    if match is None or match[2] not in _FACTORS:
        raise Refused("expected a number, or a quantity such as 50m, 2k or 1Gi")
    return float(Decimal(match[1]) * _FACTORS[match[2]])
