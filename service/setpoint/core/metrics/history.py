"""A deployment's last twenty minutes, packed small, for charts."""

import struct
from collections.abc import Iterable, Mapping
from math import inf, isnan, nan

from msgspec import Struct, field

from setpoint.core.metrics.reading import Reading
from setpoint_schemas.status import TrendPoint

GAUGE_PREFIX = "gauge:"

_STEP_S = 10.0
_POINTS = 120
_POINT = struct.Struct("<d4f")
_VALUE = struct.Struct("<f")
_UNMEASURED = _VALUE.pack(nan)
_LARGEST = 3e38  # A 32-bit float holds no more, and a ratio of two rates can be larger.


class ChartHistory(Struct, array_like=True):
    """A point of load, rate, target and ready replicas for every ten seconds. No decision depends on it.

    `series` holds what only some deployments measure, by name. The last value of each belongs to the last point.
    """

    due: float = -inf
    packed: bytearray = field(default_factory=bytearray)
    series: dict[str, bytearray] = {}

    def add(
        self, now: float, reading: Reading | None, target: int | None, ready: int | None, gauges: Iterable[str]
    ) -> None:
        """Adds a point. Of the reading's gauges, it keeps only those that `gauges` names."""
        load, rate = (reading.load, reading.rate) if reading else (None, None)
        values = (load and load.reported, rate and rate.reported, target, ready)
        self.packed += _POINT.pack(now, *[nan if value is None else value for value in values])
        del self.packed[: -_POINTS * _POINT.size]
        self._extend_series(_optional_values(reading, gauges) if reading else {})
        self.due = (now // _STEP_S + 1) * _STEP_S

    def points(self) -> list[TrendPoint]:
        return [
            TrendPoint(ts, _measured(load), _measured(rate), _counted(target), _counted(ready))
            for ts, load, rate, target, ready in _POINT.iter_unpack(self.packed)
        ]

    def values(self, name: str) -> list[float | None]:
        """Returns the value of one of the `series` at each point."""
        known = [_measured(value) for (value,) in _VALUE.iter_unpack(self.series.get(name, b""))]
        return [None] * (len(self.packed) // _POINT.size - len(known)) + known

    def _extend_series(self, values: Mapping[str, float]) -> None:
        for name in [*self.series, *(name for name in values if name not in self.series)]:
            packed = self.series.setdefault(name, bytearray())
            packed += _VALUE.pack(min(values[name], _LARGEST)) if name in values else _UNMEASURED
            del packed[: -_POINTS * _VALUE.size]
            if name not in values and packed == _UNMEASURED * _POINTS:
                del self.series[name]


def _optional_values(reading: Reading, gauges: Iterable[str]) -> dict[str, float]:
    """The named gauges, the rates of tokens, the mean latencies, and the share of requests that met every limit."""
    values = {GAUGE_PREFIX + name: reading.gauges[name].reported for name in gauges if name in reading.gauges}
    rates = reading.counter_rates
    if not rates and reading.late_rate is None:
        return values
    values |= {name: rates[name] for name in ("prompt_tokens", "output_tokens") if name in rates}
    values |= {
        name: mean_s for name, mean_s in (("ttft", reading.ttft_s), ("tpot", reading.tpot_s)) if mean_s is not None
    }
    requests = reading.rate.reported if reading.rate else rates.get("started")
    misses = (reading.late_rate, requests), (rates.get("slow"), rates.get("finished"))
    if shares := [missed / total for missed, total in misses if missed is not None and total]:
        values["on_time"] = max(0.0, 1 - max(shares))
    return values


def _measured(value: float) -> float | None:
    return None if isnan(value) else round(value, 3)


def _counted(value: float) -> int | None:
    return None if isnan(value) else int(value)
