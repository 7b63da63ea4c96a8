"""Which of a server's metrics make up a `metric` event."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from setpoint_adapters.metric_formats.samples import Term, terms
from setpoint_schemas.values import MAX_GAUGES, Id, doc

_Selector = Annotated[str, Meta(min_length=1, max_length=1000)]


class MetricMapping(Struct, frozen=True, kw_only=True, dict=True):
    kind: Annotated[Literal["gateway", "replica"], doc("What the sources are.")] = "replica"
    ongoing: Annotated[_Selector | None, doc("Requests being served now.")] = None
    queued: Annotated[_Selector | None, doc("Requests waiting now.")] = None
    requests: Annotated[_Selector | None, doc("A counter of arrivals.")] = None
    completed: Annotated[_Selector | None, doc("A counter of finished requests, in place of `requests`.")] = None
    refused: Annotated[_Selector | None, doc("A counter of requests turned away, which those two leave out.")] = None
    late: Annotated[_Selector | None, doc("A counter of requests that waited too long.")] = None
    wait: Annotated[_Selector | None, doc("A histogram of seconds spent waiting, in place of `late`.")] = None
    ttft: Annotated[_Selector | None, doc("A histogram of seconds to the first token.")] = None
    tpot: Annotated[_Selector | None, doc("A histogram of each request's mean seconds for a token.")] = None
    prompt_tokens: Annotated[_Selector | None, doc("A counter of tokens read.")] = None
    output_tokens: Annotated[_Selector | None, doc("A counter of tokens generated.")] = None
    itl_seconds: Annotated[_Selector | None, doc("A counter of seconds between tokens.")] = None
    gauges: Annotated[dict[Id, _Selector], Meta(max_length=MAX_GAUGES), doc("Named numbers.")] = {}
    marker: Annotated[_Selector | None, doc("While this metric is present, missing load and arrivals are 0.")] = None

    def __post_init__(self) -> None:
        if not self.names:
            raise ValueError("names no metric")
        for one, other in (("requests", "completed"), ("late", "wait")):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"takes `{one}` or `{other}`, not both")

    @cached_property
    def levels(self) -> list[Term]:
        selectors = (self.ongoing, self.queued, self.marker, *self.gauges.values())
        return [term for selector in selectors if selector for term in terms(selector)]

    @cached_property
    def counters(self) -> list[Term]:
        requests = (self.requests, self.completed, self.refused, self.late)
        parts = [(each, "") for each in (*requests, self.prompt_tokens, self.output_tokens, self.itl_seconds)]
        parts += [(each, suffix) for each in (self.wait, self.ttft, self.tpot) for suffix in ("_bucket", "_count")]
        parts.append((self.ttft, "_sum"))
        return [term for selector, suffix in parts if selector for term in terms(selector, suffix)]

    @cached_property
    def counter_names(self) -> frozenset[str]:
        return frozenset(name for term in self.counters for name in term.names)

    @cached_property
    def names(self) -> frozenset[str]:
        return self.counter_names.union(*(term.names for term in self.levels))
