"""Samples in Prometheus's data model, which every format is read into, and the selectors that pick among them."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean

from msgspec import Struct

from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

MAX_VALUE = 1e15
MAX_SOURCE_SERIES = 2_000
MAX_LABELS = 256

_REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {"sum": sum, "avg": fmean, "max": max}
_MATCHER = r'\s*([\w.\-/]+)\s*(!?=)\s*"([^"]{0,250})"\s*(?:,|(?=\s*\}))'
_SELECTOR = re.compile(
    r"\s*(?:(?P<reducer>sum|avg|max)\s*\(\s*)?"
    r"(?P<names>[\w:.\-/]+(?:\s*\|\s*[\w:.\-/]+)*)"
    rf"\s*(?P<matchers>\{{(?:{_MATCHER})*\s*\}})?"
    r"\s*(?(reducer)\)\s*)"
)


class Sample(Struct, frozen=True):
    """One value of one series."""

    name: str
    labels: dict[str, str]
    value: float  # NaN says that the series has ended.
    ts: float = 0.0
    delta: bool = False  # The change since the sample before, rather than a total.
    started: float = 0.0  # When a total last began at zero, if the format tells.

    def checked(self) -> float:
        if not 0 <= self.value <= MAX_VALUE:
            raise Refused(f"{self.name}: expected a number from 0 up to {MAX_VALUE:g}, got {self.value}")
        return self.value


class Selector(Struct, frozen=True):
    """A choice of series, and how their values are combined.

    It is written as in `avg(name{model="chat",state!="idle"})`. Of several names, the first that is present counts.
    """

    names: tuple[str, ...]
    matchers: tuple[tuple[str, str, str], ...]
    reducer: str

    def matches(self, sample: Sample) -> bool:
        return sample.name in self.names and all(
            (sample.labels.get(label, "") == value) == (test == "=") for label, test, value in self.matchers
        )

    def pick(self, samples: Iterable[Sample]) -> list[Sample]:
        matching = [sample for sample in samples if self.matches(sample)]
        first = min((sample.name for sample in matching), key=self.names.index, default=None)
        return [sample for sample in matching if sample.name == first]

    def value(self, samples: Iterable[Sample]) -> float | None:
        values = [sample.checked() for sample in self.pick(samples)]
        return _REDUCERS[self.reducer](values) if values else None


@cache
def selector(text: str, suffix: str = "") -> Selector:
    if not (parts := _SELECTOR.fullmatch(text)):
        raise Refused(f'expected a metric such as name, name{{label="value"}} or avg(name), got {shown(text)}')
    names = tuple(name.strip() + suffix for name in parts["names"].split("|"))
    return Selector(names, tuple(re.findall(_MATCHER, parts["matchers"] or "")), parts["reducer"] or "sum")
