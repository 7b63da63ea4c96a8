"""The status document of a pool."""

from msgspec import Struct

from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.values import Mode


class PoolStatus(Struct, frozen=True, kw_only=True, tag_field="kind", tag="pool"):
    pool: str
    as_of: float
    mode: Mode
    deleting: bool
    conditions: list[Condition]
    waiting: list[Wait]
