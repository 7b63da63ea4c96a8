"""The one form that every trace is read into."""

from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from setpoint_schemas import Refused
from setpoint_schemas.times import format_duration, format_time

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Kind = Literal["requests", "count", "rate", "counter"]

MIN_SPAN_S = 60
MAX_SPAN_S = 45 * 86_400
MAX_ROWS = 30_000_000
MAX_REQUESTS = 1e12  # Running totals stay exact to a thousandth of a request.


class ReadOptions(Struct, frozen=True, kw_only=True):
    """The options that settle how an ambiguous file is read."""

    kind: Kind | None = None
    time_column: str | None = None
    value_column: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"
    decimal: Literal["point", "comma"] | None = None
    deployment: str | None = None
    tokens: bool = False  # Whether to read token counts. Only the model of LLM servers needs them.
    prompt_column: str | None = None
    output_column: str | None = None


class Requests(Struct, frozen=True):
    """Single requests: when each arrived, and its tokens. In a `Trace` they are in order, and timed from its start."""

    times: Floats
    prompts: Integers
    outputs: Integers


class Traffic(Struct, frozen=True):
    """Counts of requests, each between a start and an end. `notes` say how the file was understood."""

    starts: Floats
    ends: Floats
    counts: Floats
    notes: list[str]
    requests: Requests | None = None

    @classmethod
    def total(cls, parts: "list[Traffic]", notes: list[str]) -> "Traffic":
        starts, ends, counts = zip(*((part.starts, part.ends, part.counts) for part in parts), strict=True)
        return cls(np.concatenate(starts), np.concatenate(ends), np.concatenate(counts), notes)


class Trace(Struct, frozen=True):
    name: str
    start: int
    arrivals: Floats  # In each second.
    notes: list[str]
    requests: Requests | None = None

    @property
    def seconds(self) -> int:
        return len(self.arrivals)


def to_trace(name: str, traffic: Traffic) -> Trace:
    """Spreads each count over its span at random, since an even flow would flatter every policy. The seed is fixed."""
    if not 0.5 < (total := traffic.counts.sum()) <= MAX_REQUESTS:
        raise Refused("it holds no requests" if total <= 0.5 else f"it holds over {MAX_REQUESTS:,.0f} requests")
    order = np.lexsort((traffic.counts, traffic.ends, traffic.starts))
    starts = np.floor(traffic.starts[order]).astype(np.int64)
    lengths = np.maximum(np.floor(traffic.ends[order]).astype(np.int64) - starts, 1)
    counts = np.diff(np.rint(np.cumsum(traffic.counts[order])), prepend=0).astype(np.int64)
    first, last = int(starts[0]), int((starts + lengths).max())
    if not MIN_SPAN_S <= last - first <= MAX_SPAN_S:
        raise Refused(
            f"it covers {format_duration(last - first)}, from {format_time(first)} to {format_time(last)}; "
            f"a trace must cover between {format_duration(MIN_SPAN_S)} and {format_duration(MAX_SPAN_S)}"
        )
    arrivals, random = np.zeros(last - first), np.random.default_rng(0)
    if (requests := traffic.requests) is not None:
        order = np.lexsort((requests.outputs, requests.prompts, requests.times))
        times = requests.times[order] - first
        if not (times % 1).any():
            times += lengths[0] * random.random(len(times))
        by_time = np.argsort(times, kind="stable")
        requests = Requests(times[by_time], requests.prompts[order[by_time]], requests.outputs[order[by_time]])
        np.add.at(arrivals, times.astype(np.int64), 1)
        return Trace(name, first, arrivals, traffic.notes, requests)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for chosen in np.array_split(alike, min(len(alike), 1 + len(alike) * length // MAX_SPAN_S)):  # Bounds memory.
            seconds = starts[chosen, None] - first + np.arange(length)
            np.add.at(arrivals, seconds, random.multinomial(counts[chosen], np.full(length, 1 / length)))
    return Trace(name, first, arrivals, traffic.notes)
