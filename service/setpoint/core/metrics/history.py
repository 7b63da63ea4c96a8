"""A deployment's last twenty minutes, packed small, for charts."""

import struct
from math import inf, isnan, nan

from msgspec import Struct, field

from setpoint.core.metrics.reading import Reading
from setpoint_schemas.status import TrendPoint

_STEP_S = 10.0
_POINTS = 120
_POINT = struct.Struct("<d4f")


class ChartHistory(Struct, array_like=True):
    """A point of load, rate, target and ready replicas for every ten seconds. No decision depends on it."""

    due: float = -inf
    packed: bytearray = field(default_factory=bytearray)

    def add(self, now: float, reading: Reading | None, target: int | None, ready: int | None) -> None:
        load, rate = (reading.load, reading.rate) if reading else (None, None)
        values = (load and load.reported, rate and rate.reported, target, ready)
        self.packed += _POINT.pack(now, *[nan if value is None else value for value in values])
        del self.packed[: -_POINTS * _POINT.size]
        self.due = (now // _STEP_S + 1) * _STEP_S

    def points(self) -> list[TrendPoint]:
        return [
            TrendPoint(ts, _measured(load), _measured(rate), _counted(target), _counted(ready))
            for ts, load, rate, target, ready in _POINT.iter_unpack(self.packed)
        ]


def _measured(value: float) -> float | None:
    return None if isnan(value) else round(value, 3)


def _counted(value: float) -> int | None:
    return None if isnan(value) else int(value)
