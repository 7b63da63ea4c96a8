"""Which of a server's metrics make up a `metric` event."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from setpoint_adapters.metric_formats.samples import Selector, selector
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import shown
from setpoint_schemas.values import MAX_GAUGES, Id, doc

_Selector = Annotated[str, Meta(min_length=1, max_length=1000)]


class MetricMapping(Struct, frozen=True, kw_only=True):
    kind: Annotated[Literal["gateway", "replica"], doc("What the sources are.")] = "replica"
    ongoing: Annotated[_Selector | None, doc("Requests being served now.")] = None
    queued: Annotated[_Selector | None, doc("Requests waiting now.")] = None
    requests: Annotated[_Selector | None, doc("A counter of arrivals.")] = None
    completed: Annotated[_Selector | None, doc("A counter of finished requests, in place of `requests`.")] = None
    late: Annotated[_Selector | None, doc("A counter of requests that waited too long.")] = None
    wait: Annotated[_Selector | None, doc("A histogram of seconds spent waiting, in place of `late`.")] = None
    gauges: Annotated[dict[Id, _Selector], Meta(max_length=MAX_GAUGES), doc("Named numbers.")] = {}

    def __post_init__(self) -> None:
        if not self.levels + self.counters:
            raise ValueError("names no metric")
        for one, other in (("requests", "completed"), ("late", "wait")):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"takes `{one}` or `{other}`, not both")

    @property
    def levels(self) -> list[Selector]:
        return [selector(text) for text in (self.ongoing, self.queued, *self.gauges.values()) if text]

    @property
    def counters(self) -> list[Selector]:
        plain = [selector(text) for text in (self.requests, self.completed, self.late) if text]
        return plain + ([selector(self.wait, "_bucket"), selector(self.wait, "_count")] if self.wait else [])

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for each in self.levels + self.counters for name in each.names)


VLLM = MetricMapping(
    ongoing="vllm:num_requests_running",
    queued="vllm:num_requests_waiting",
    completed="vllm:request_success_total | vllm:request_success",
    wait="vllm:request_queue_time_seconds",
    gauges={"kv_cache": "avg(vllm:kv_cache_usage_perc | vllm:gpu_cache_usage_perc)"},
)


def find_mapping(name: str, configured: dict[str, MetricMapping]) -> MetricMapping:
    known = {"vllm": VLLM} | configured
    if name not in known:
        raise Refused(f"unknown mapping {shown(name)}; {suggest(name, known)}")
    return known[name]
