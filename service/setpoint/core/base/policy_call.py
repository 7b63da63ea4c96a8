"""What a custom policy is called with."""

from typing import Any

from msgspec import Struct


class Context(Struct, frozen=True, kw_only=True):
    """One deployment, as a custom policy sees it. Counts leave out the spares of `overprovision`.

    A figure that was not measured reads as 0, and is missing from `measured`. With nothing measured the target holds,
    whatever the policy returns.
    """

    app: str
    deployment: str
    now: float
    target: int
    ready: int
    ongoing: float
    queued: float
    rate: float
    gauges: dict[str, float]
    measured: frozenset[str]
    min_replicas: int
    max_replicas: int
    params: dict[str, Any]
    state: dict[Any, Any]


class PolicyCall(Struct, frozen=True):
    """A request to run a user's code, which the core never does itself. The answer comes back as an event."""

    app: str
    deployment: str | None
    call: int
    name: str
    timeout_s: float
    contexts: dict[str, Context]
