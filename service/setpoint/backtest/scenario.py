"""What is the same for every policy: the traffic, the replicas and the service level."""

from math import ceil, inf
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from setpoint.backtest.hardware import DEFAULT_HARDWARE, Hardware
from setpoint.backtest.traces.generated import draw_requests
from setpoint.backtest.traces.trace import Trace
from setpoint_schemas import Refused
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import MAX_COUNT

# Each request to an LLM server and each server is simulated, so both are bounded.
MAX_LLM_REQUESTS = 10_000_000
MAX_LLM_SERVERS = 500

_MEAN_REPLICAS = 10  # What the guess at a replica's capacity makes the mean traffic need.
_OPENING_S = 300
_OPENING_MARGIN = 1.5

_LLM_SETTINGS = ("hardware", "max_ttft", "max_tpot", "prompt_tokens", "output_tokens")
_SHARED_QUEUE_SETTINGS = ("capacity_rps", "service_time", "max_wait")
_LLM_DEFAULTS = {"hardware": DEFAULT_HARDWARE, "max_replicas": MAX_LLM_SERVERS}
_DEFAULT_LIMITS = {"max_ttft": 2.5, "max_tpot": 0.1}
_DEFAULT_LENGTHS = {"prompt_tokens": 1000, "output_tokens": 200}


class Model(Struct, frozen=True, kw_only=True):
    """The modelled service and its objective. Durations are in seconds.

    With `hardware`, the replicas are LLM servers. The token counts are then the trace's means, and `capacity_rps` and
    `service_time` are estimates from those, which serve only as starting points for searches.
    """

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
    hardware: Hardware | None = None
    max_ttft: float | None = None
    max_tpot: float | None = None
    prompt_tokens: float | None = None
    output_tokens: float | None = None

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

    def attainable_share(self) -> float:
        """The share of requests that would be on time if each had an idle replica to itself."""
        model, requests = self.model, self.trace.requests
        if (hardware := model.hardware) is None or requests is None:
            return 1.0
        scored = requests.times >= model.warm_up
        prompts, outputs = requests.prompts[scored].astype(float), requests.outputs[scored]
        chunks = np.ceil(prompts / hardware.max_batch_tokens)
        ttft = chunks * hardware.iteration_s(0, prompts, prompts / chunks)
        tpot = np.where(outputs > 1, hardware.iteration_s(1, prompts + outputs / 2, 0), 0)
        first_on_time = (ttft <= (model.max_ttft or inf)) & (prompts + outputs <= hardware.kv_tokens)
        return float(min(first_on_time.mean(), (tpot <= (model.max_tpot or inf)).mean()))


def option_for(field: str) -> str:
    """The command's option that sets a field of the model."""
    return "--" + field.removesuffix("_rps").replace("_", "-")


def merge_settings(options: dict[str, Any], spec: DeploymentSpec | None = None) -> dict[str, Any]:
    """The fields of the model that were given: by an option, or else by the spec."""
    given = {name: value for name, value in options.items() if value is not None}
    settings = _settings_from(spec) | given
    if not models_llm_servers(settings):
        return settings
    for name in _SHARED_QUEUE_SETTINGS:
        if name in given:
            raise Refused(
                f"{option_for(name)} does not apply to LLM servers, which take --hardware, --max-ttft and --max-tpot"
            )
    return {name: value for name, value in settings.items() if name not in _SHARED_QUEUE_SETTINGS}


def models_llm_servers(settings: dict[str, Any]) -> bool:
    return any(name in settings for name in _LLM_SETTINGS)


def build_scenario(trace: Trace, settings: dict[str, Any]) -> Scenario:
    """Completes the settings with defaults."""
    if models_llm_servers(settings):
        scenario = _llm_scenario(trace, settings)
    else:
        assumed = [name for name in Model.__struct_fields__ if name not in (*settings, *_LLM_SETTINGS)]
        scenario = Scenario(trace, Model(**{"capacity_rps": _guess_capacity(trace, settings), **settings}), assumed)
    model = scenario.model
    if model.min_replicas > model.max_replicas:
        raise Refused(f"--min-replicas: {model.min_replicas} is above the maximum of {model.max_replicas}")
    if not trace.arrivals[model.warm_up :].any():
        raise Refused(f"--warm-up: no requests come after the first {format_duration(model.warm_up)}")
    return scenario


def _llm_scenario(trace: Trace, settings: dict[str, Any]) -> Scenario:
    if (count := trace.arrivals.sum()) > MAX_LLM_REQUESTS:
        raise Refused(
            f"the trace has {count:,.0f} requests, and LLM servers are modelled for at most {MAX_LLM_REQUESTS:,}; "
            "give a part of it"
        )
    defaults = _LLM_DEFAULTS | ({} if _DEFAULT_LIMITS.keys() & settings.keys() else _DEFAULT_LIMITS)
    if (requests := trace.requests) is None:
        defaults |= _DEFAULT_LENGTHS
        requests = draw_requests(trace.arrivals, *(settings.get(name, mean) for name, mean in _DEFAULT_LENGTHS.items()))
        note = "It has no token counts, so they are drawn at random around their means."
        trace = replace(trace, requests=requests, notes=[*trace.notes, note])
    elif _DEFAULT_LENGTHS.keys() & settings.keys():
        raise Refused("--prompt-tokens and --output-tokens are for a trace without token counts, and this one has them")
    fields: dict[str, Any] = {"prompt_tokens": float(requests.prompts.mean())}
    fields |= {"output_tokens": float(requests.outputs.mean())} | defaults | settings
    fields["max_replicas"] = min(fields["max_replicas"], MAX_LLM_SERVERS)
    full = fields["hardware"].full_load(*map(fields.get, (*_DEFAULT_LENGTHS, *_DEFAULT_LIMITS)))
    model = Model(capacity_rps=full.rps, service_time=full.batch / full.rps, **fields)
    derived = {*_SHARED_QUEUE_SETTINGS, *_LLM_SETTINGS} - defaults.keys()
    return Scenario(trace, model, [name for name in Model.__struct_fields__ if name not in {*settings, *derived}])


def _settings_from(spec: DeploymentSpec | None) -> dict[str, Any]:
    if spec is None:
        return {}
    settings: dict[str, Any] = {"min_replicas": spec.min_replicas, "max_replicas": spec.max_replicas}
    if isinstance(spec.policy, PredictiveSpec):
        names = ("capacity_rps", "max_wait", "max_ttft", "max_tpot", "objective", "startup")
        settings |= {name: getattr(spec.policy, name) for name in names}
    return {name: value for name, value in settings.items() if value is not None}


def _guess_capacity(trace: Trace, given: dict[str, Any]) -> float:
    """A round capacity that lets a replica serve at least one request at a time."""
    service_time = Model(**{**given, "capacity_rps": 1}).service_time
    return max(float(f"{trace.arrivals.mean() / _MEAN_REPLICAS:.1g}"), 1 / service_time)
