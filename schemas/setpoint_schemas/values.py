"""The scalar types of specs, events and commands, with their limits."""

from typing import Annotated, Any, Literal

from msgspec import Meta

MAX_SPEC_BYTES = 256 * 1024
MAX_EVENT_BYTES = 900 * 1024  # Under the broker's 1 MiB, with room for the headers of a forwarded copy.
MAX_DEPTH = 32
MAX_COUNT = 1_000_000
MAX_DEPLOYMENTS = 1000
MAX_GAUGES = 32
MAX_AHEAD_S = 3600.0
MAX_UNIX_S = 1e11  # The year 5138. Anything larger is in a finer unit.
YEAR_S = 366 * 86_400.0
COUNTER_RESET_BELOW = 0.9  # A counter that falls below this share of its value was reset. A smaller fall corrects it.


def doc(text: str) -> Meta:
    """Describes a field, for the JSON Schemas and the reference tables."""
    return Meta(description=text)


def _written_as(kind: str) -> Meta:
    return Meta(extra={"kind": kind}, extra_json_schema={"x-written-as": kind})


# The look-ahead is there because Python's `$` also matches before a final newline.
NAME_PATTERN = r"^[A-Za-z0-9_.-]{1,63}$(?!\n)"
PERCENT_PATTERN = r"^[0-9]{1,4}(\.[0-9]{1,4})?%$(?!\n)"

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Id = Annotated[str, Meta(min_length=1, max_length=253)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
PositiveCount = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
CountOrPercent = Count | Annotated[str, Meta(pattern=PERCENT_PATTERN)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Seq = Annotated[int, Meta(ge=0, lt=2**62)]
Sample = Annotated[float, Meta(ge=0, le=1e18)]
Positive = Annotated[float, Meta(ge=1e-6, le=1e18)]
Quantity = Annotated[float, Meta(ge=1e-6, le=1e18), _written_as("quantity")]
Tolerance = Annotated[float, Meta(ge=0, le=10), _written_as("quantity")]
Timestamp = Annotated[float, Meta(ge=0, le=MAX_UNIX_S), _written_as("time")]
Duration = Annotated[float, Meta(ge=0, le=YEAR_S), _written_as("duration")]
Period = Annotated[float, Meta(ge=0.25, le=YEAR_S), _written_as("duration")]
Limit = Annotated[float, Meta(ge=0.001, le=YEAR_S), _written_as("duration")]
Lookback = Annotated[float, Meta(ge=0, le=3600), _written_as("duration")]
Amount = Annotated[float, Meta(ge=0, le=1e13)]  # Pools store millionths, in 64 bits.
Resources = Annotated[dict[Id, Amount], Meta(max_length=32)]
Opaque = dict[str, Any]

Mode = Literal["active", "shadow"]
Control = Literal["count", "replicas"]
Market = Literal["on_demand", "spot"]
InstanceState = Literal[
    "queued",
    "requested",
    "allocated",
    "running",
    "draining",
    "terminating",
    "terminated",
    "allocation_failed",
    "termination_failed",
]
