"""What is the same for every policy: the traffic, the replicas and the service level."""

from math import ceil
from typing import Any

from msgspec import Struct

from setpoint.backtest.traces.trace import Trace
from setpoint_schemas import Refused
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import MAX_COUNT

_MEAN_REPLICAS = 10  # What the guess at a replica's capacity makes the mean traffic need.
_OPENING_S = 300
_OPENING_MARGIN = 1.5


class Model(Struct, frozen=True, kw_only=True):
    """The modelled service and its objective. Durations are in seconds."""

    capacity_rps: float
    service_time: float = 10.0
    startup: float = 120.0
    price: float = 2.0
    max_wait: float = 2.0
    objective: float = 0.99
    min_replicas: int = 1
    max_replicas: int = MAX_COUNT
    step: int = 5
    warm_up: int = 0

    @property
    def slots(self) -> float:
        """How many requests one replica serves at once."""
        return self.capacity_rps * self.service_time

    @property
    def hold_s(self) -> int:
        """The service time on the model's grid of seconds."""
        return max(1, round(self.service_time))

    def bounded(self, replicas: float) -> int:
        return min(max(ceil(replicas), self.min_replicas), self.max_replicas)


class Scenario(Struct, frozen=True):
    trace: Trace
    model: Model
    assumed: list[str]  # The fields of the model that nobody gave.

    @property
    def initial_replicas(self) -> int:
        """The count that covers the opening minutes, so that no policy is blamed for where the trace begins."""
        need = self.trace.arrivals[:_OPENING_S].mean() / self.model.capacity_rps
        return self.model.bounded(max(1.0, _OPENING_MARGIN * float(need)))


def build_scenario(trace: Trace, options: dict[str, Any], spec: DeploymentSpec | None = None) -> Scenario:
    """Takes each setting from the options, or else from the spec, or else from the defaults."""
    given = _settings_from(spec) | {name: value for name, value in options.items() if value is not None}
    model = Model(**{"capacity_rps": _guess_capacity(trace, given), **given})
    if model.min_replicas > model.max_replicas:
        raise Refused(f"--min-replicas: {model.min_replicas} is above the maximum of {model.max_replicas}")
    if not trace.arrivals[model.warm_up :].any():
        raise Refused(f"--warm-up: no requests come after the first {format_duration(model.warm_up)}")
    return Scenario(trace, model, [name for name in Model.__struct_fields__ if name not in given])


def _settings_from(spec: DeploymentSpec | None) -> dict[str, Any]:
    if spec is None:
        return {}
    settings: dict[str, Any] = {"min_replicas": spec.min_replicas, "max_replicas": spec.max_replicas}
    if isinstance(spec.policy, PredictiveSpec):
        settings |= {name: getattr(spec.policy, name) for name in ("capacity_rps", "max_wait", "objective", "startup")}
    return {name: value for name, value in settings.items() if value is not None}


def _guess_capacity(trace: Trace, given: dict[str, Any]) -> float:
    """A round capacity that lets a replica serve at least one request at a time."""
    service_time = Model(**{**given, "capacity_rps": 1}).service_time
    return max(float(f"{trace.arrivals.mean() / _MEAN_REPLICAS:.1g}"), 1 / service_time)
