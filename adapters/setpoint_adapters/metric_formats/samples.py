"""Samples in Prometheus's data model, which every format is read into, and the selectors that pick among them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean

from msgspec import Struct

from setpoint_schemas import Refused
from setpoint_schemas.errors import shown
from setpoint_schemas.values import COUNTER_RESET_BELOW

MAX_VALUE = 1e15
MAX_SOURCE_SERIES = 2_000
MAX_LABELS = 256

_REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {"sum": sum, "avg": fmean, "max": max}
_MATCHER = r'\s*([\w.\-/]+)\s*(!?=)\s*"([^"]{0,250})"\s*(?:,|(?=\s*\}))'
_TERM = re.compile(
    r"\s*(?:(?P<reducer>sum|avg|max)(?:\s+by\s*\(\s*(?P<by>[\w.\-/]+)\s*\))?\s*\(\s*)?"
    r"(?P<names>[\w:.\-/]+(?:\s*\|\s*[\w:.\-/]+)*)"
    rf"\s*(?P<matchers>\{{(?:{_MATCHER})*\s*\}})?"
    r"\s*(?(reducer)\)\s*)(?:\+(?!\Z)|\Z)"
)


class Sample(Struct, frozen=True, gc=False):
    """One value of one series."""

    name: str
    labels: Mapping[str, str]
    value: float  # NaN says that the series has ended.
    ts: float = 0.0
    delta: bool = False  # The change since the sample before, rather than a total.
    started: float = 0.0  # When a total last began at zero, if the format tells.

    @property
    def series(self) -> int:
        """A key for its series, which is smaller to keep than the labels."""
        return hash((self.name, frozenset(self.labels.items())))

    def rise_since(self, before: float) -> float:
        """How far a counter has risen. A large fall is a reset to zero, and a small one a correction."""
        return self.value if self.value < before * COUNTER_RESET_BELOW else max(self.value - before, 0.0)

    def checked(self) -> float:
        if not 0 <= self.value <= MAX_VALUE:
            raise Refused(f"{self.name}: expected a number from 0 up to {MAX_VALUE:g}, got {self.value}")
        return self.value


SamplesByName = Mapping[str, Sequence[Sample]]


def by_name(samples: Iterable[Sample]) -> SamplesByName:
    grouped: dict[str, list[Sample]] = {}
    for sample in samples:
        grouped.setdefault(sample.name, []).append(sample)
    return grouped


class Term(Struct, frozen=True):
    """A choice of series, and how their values are combined, as in `avg(name{model="chat",state!="idle"})`.

    Of several names, the first that is present counts. With `by`, the series that share that label's value are
    combined, and the results are summed.
    """

    names: tuple[str, ...]
    matchers: tuple[tuple[str, str, str], ...]
    reducer: str
    by: str | None

    @property
    def labels(self) -> list[str]:
        """The labels that it reads."""
        return [label for label, *_ in self.matchers] + ([self.by, "instance"] if self.by else [])

    def matches(self, sample: Sample) -> bool:
        return sample.name in self.names and all(
            (sample.labels.get(label, "") == value) == (test == "=") for label, test, value in self.matchers
        )

    def pick(self, samples: SamplesByName) -> Sequence[Sample]:
        for name in self.names:
            named = samples.get(name, ())
            if picked := list(filter(self.matches, named)) if self.matchers else named:
                return picked
        return ()

    def value(self, samples: SamplesByName) -> float | None:
        groups: dict[object, list[float]] = defaultdict(list)
        for sample in self.pick(samples):
            groups[self.by and (sample.labels.get(self.by), sample.labels.get("instance"))].append(sample.checked())
        return sum(map(_REDUCERS[self.reducer], groups.values())) if groups else None


@cache
def terms(selector: str, suffix: str = "") -> tuple[Term, ...]:
    """Parses a selector, which is one term or several with `+` between them. `suffix` goes on each name."""
    found, at = [], 0
    while at < len(selector):
        if not (parts := _TERM.match(selector, at)):
            raise Refused(f'expected a metric such as name, name{{label="value"}} or avg(name), got {shown(selector)}')
        names = tuple(name.strip() + suffix for name in parts["names"].split("|"))
        matchers = tuple(re.findall(_MATCHER, parts["matchers"] or ""))
        found.append(Term(names, matchers, parts["reducer"] or "sum", parts["by"]))
        at = parts.end()
    return tuple(found)


def select(selector: str | None, samples: SamplesByName, suffix: str = "") -> float | None:
    """The sum of the selector's terms that are present, or None if none is."""
    values = [value for term in terms(selector or "", suffix) if (value := term.value(samples)) is not None]
    return sum(values) if values else None
