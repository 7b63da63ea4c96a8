"""The sliding windows and the delays that policies share."""

from bisect import bisect_right
from operator import mul, sub

from msgspec import Struct

from setpoint.core.base.sentence import Sentence, Text
from setpoint.core.policies.base import Recommendation
from setpoint_schemas.times import format_duration


class Window(Struct, array_like=True):
    """A step function over the recent past. Each value stands for the time since the one before it."""

    start: float = 0.0
    ends: list[float] = []
    values: list[float] = []

    def add(self, now: float, value: float, keep_s: float, first_s: float = 1.0) -> None:
        """Adds a value, and drops those older than `keep_s`. The very first value stands for `first_s`."""
        ends, values = self.ends, self.values
        if not ends:
            self.start = now - first_s
        if values and values[-1] == value:
            ends[-1] = now
        else:
            ends.append(now)
            values.append(value)
        if ends[0] <= now - keep_s and (expired := self._first_within(keep_s)):
            self.start = ends[expired - 1]
            del ends[:expired], values[:expired]

    def within(self, length_s: float) -> list[float]:
        """The recent values, oldest first. The latest is always there; one that is exactly `length_s` old is not."""
        return self.values[self._first_within(length_s) :]

    def mean(self, length_s: float) -> float:
        ends, values = self.ends, self.values
        if ends[0] <= ends[-1] - length_s:
            first = self._first_within(length_s)
            ends, values = ends[first:], values[first:]
        if len(values) == 1:
            return values[0]
        begin = max(self.start, ends[-1] - length_s)
        area: float = sum(map(mul, values, map(sub, ends, [begin, *ends])))
        return area / (ends[-1] - begin)

    def _first_within(self, length_s: float) -> int:
        return bisect_right(self.ends, self.ends[-1] - length_s, 0, len(self.ends) - 1)


class Delay(Struct, array_like=True):
    """A change happens only once it has been wanted, in one direction, for the whole of its delay."""

    direction: int = 0
    since: float = 0.0

    def recommend(self, now: float, target: int, wanted: int, delay_s: float, detail: Text) -> Recommendation:
        direction = (wanted > target) - (wanted < target)
        if direction != self.direction:
            self.direction, self.since = direction, now
        if not direction:
            return Recommendation(target, detail)
        if now - self.since + 1e-6 < delay_s:
            return Recommendation(target, detail, wanted, self.since + delay_s)
        self.direction = 0
        if delay_s:
            detail = Sentence("{}, after a delay of {}".format, detail, Sentence(format_duration, delay_s))
        return Recommendation(wanted, detail)
