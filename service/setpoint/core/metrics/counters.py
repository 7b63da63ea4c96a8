"""Counters, which may reset, and the rates at which they rise."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import lt, sub

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint_schemas.events import SERVING_COUNTERS
from setpoint_schemas.values import COUNTER_RESET_BELOW

Names = tuple[str, ...]

_MIN_SPAN_S = 0.5  # Over a shorter time, one request would read as a flood.
_PACKINGS = [struct.Struct(f"<{count}d") for count in range(len(SERVING_COUNTERS) + 1)]


class CounterRate(Struct, gc=False, array_like=True, rename=stored_names.COUNTER_RATE):
    """A counter that may reset, and the rate at which it last rose.

    `base` is the counter's value when the rate was last updated, shifted so that a fall counts for nothing.
    """

    value: float
    ts: float
    received_at: float
    base: float
    base_ts: float
    rate: float | None = None

    @property
    def rise(self) -> float:
        return self.value - self.base

    def update_rate(self) -> float | None:
        """Sets the rate to the mean since the last update, and returns it. With no new report the rate stands."""
        if (span_s := self.ts - self.base_ts) >= _MIN_SPAN_S:
            self.rate = (self.value - self.base) / span_s
            self.base, self.base_ts = self.value, self.ts
        elif self.rate == 0:  # A request, however soon it came, ends the proof of idleness.
            self.rate = self.rise / _MIN_SPAN_S
        return self.rate

    def restart(self, ts: float) -> None:
        self.base, self.base_ts, self.ts = self.value, ts, ts


def advance_counter(counter: CounterRate | None, value: float, ts: float, now: float) -> CounterRate:
    """Moves a counter to its reported value, or starts one there."""
    if counter is None:
        return CounterRate(value, ts, now, value, ts)
    if value < counter.value:
        if value < counter.value * COUNTER_RESET_BELOW:
            counter.base = -counter.rise
        else:  # The counter was corrected, so its whole value is no measure of recent traffic.
            counter.base, counter.base_ts = value - counter.rise, counter.base_ts + (ts - counter.ts)
    counter.value, counter.ts, counter.received_at = value, ts, now
    return counter


class CounterGroup(Struct, gc=False, array_like=True):
    """Counters whose times are all the same. It acts as one `CounterRate` for each name would.

    A server reports its counters together, so they are nearly always one group. The values, bases and rates are packed,
    because as objects they would be much of a worker's memory, and scattered over it.
    """

    names: Names
    value: bytes
    ts: float
    received_at: float
    base: bytes
    base_ts: float
    rate: bytes | None

    def update_rate(self) -> Sequence[float] | None:
        packing = _PACKINGS[len(self.names)]
        if (span_s := self.ts - self.base_ts) >= _MIN_SPAN_S:
            rates = [rise / span_s for rise in map(sub, packing.unpack(self.value), packing.unpack(self.base))]
            self.base, self.base_ts = self.value, self.ts
        elif self.rate is None:
            return None
        elif self.value == self.base:
            return packing.unpack(self.rate)
        else:
            rates = [counter.update_rate() or 0.0 for counter in self.members().values()]
        self.rate = packing.pack(*rates)
        return rates

    def restart(self, ts: float) -> None:
        self.base, self.base_ts, self.ts = self.value, ts, ts

    def rates(self) -> dict[str, float]:
        return dict(zip(self.names, _PACKINGS[len(self.names)].unpack(self.rate), strict=True)) if self.rate else {}

    def members(self) -> dict[str, CounterRate]:
        """A copy of each counter, by name."""
        unpack, rates = _PACKINGS[len(self.names)].unpack, self.rates()
        return {
            name: CounterRate(value, self.ts, self.received_at, base, self.base_ts, rates.get(name))
            for name, value, base in zip(self.names, unpack(self.value), unpack(self.base), strict=True)
        }


def advance_groups(
    groups: tuple[CounterGroup, ...], names: Names, values: Sequence[float], ts: float, now: float
) -> tuple[CounterGroup, ...]:
    """Moves the named counters to their reported values. Unless they are one group and none fell, it regroups them."""
    if len(groups) == 1 and (group := groups[0]).names == names:
        packing = _PACKINGS[len(names)]
        if not any(map(lt, values, packing.unpack(group.value))):
            group.value, group.ts, group.received_at = packing.pack(*values), ts, now
            group.names = names  # A group that was loaded from the store has had a copy of its own.
            return groups
    counters = {name: counter for group in groups for name, counter in group.members().items()}
    for name, value in zip(names, values, strict=True):
        counters[name] = advance_counter(counters.get(name), value, ts, now)
    return _grouped({name: counters[name] for name in (*names, *counters)})


def _grouped(counters: Mapping[str, CounterRate]) -> tuple[CounterGroup, ...]:
    alike = defaultdict(list)
    for name, each in counters.items():
        times = each.ts, each.received_at, each.base_ts
        alike[times, each.rate is not None].append((name, each.value, each.base, each.rate))
    groups = []
    for ((ts, received_at, base_ts), has_rate), rows in alike.items():
        names, values, bases, rates = zip(*rows, strict=True)
        pack = _PACKINGS[len(names)].pack
        rate = pack(*rates) if has_rate else None
        groups.append(CounterGroup(names, pack(*values), ts, received_at, pack(*bases), base_ts, rate))
    return tuple(groups)
