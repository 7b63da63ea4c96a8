"""The events of a large fleet, and a rehearsal that fills its histories."""

import time
from collections.abc import Iterator
from copy import copy

import numpy as np

from setpoint.core.engine.engine import Engine
from setpoint_schemas import decode_event, encode
from setpoint_schemas.commands import Command, Scale
from setpoint_schemas.events import Apply

SOURCES = 10  # Of a deployment: its gateways, or about the mean count of its replicas.
MAX_REPLICAS = 60
REPORT_S = 5
OBSERVE_S = 10
STEPS_PER_S = 50  # Reports leave in this many bursts a second.
STARTUP_S = 45
CAPACITY_RPS = 4
SERVICE_S = 2
SWING, SWING_S = 0.4, 900  # The logarithm of a rate wanders this far, over about this time.
SURGE_EVERY_S = 3600
HISTORY_S = 1220  # A deployment's longest history is its chart, of twenty minutes.
REHEARSED = 50

PROMPT_TOKENS, OUTPUT_TOKENS = 1000, 200
PROMPT_TOKEN_S, OUTPUT_TOKEN_S, EMPTY_STEP_S = 0.0001, 0.0002, 0.015
CACHE_TOKENS = 400_000
KNEE, FULL = 0.7, 0.9  # The loads at which requests begin to miss their limits, and to queue.

GONE = b'{"type":"metric","ts":%.3f,%s,"source":"source-%d","gone":true}'
OBSERVED = b'{"type":"scale.observed","ts":%.3f,%s,"replicas":%d,"ready":%d}'


def events_per_s(deployments: int) -> float:
    """With `SOURCES` sources each."""
    return deployments * (SOURCES / REPORT_S + 1 / OBSERVE_S)


def app_name(number: int) -> str:
    return f"app-{number:06}"


class Traffic:
    """What the sources and an actuator say of a fleet. Rates wander, and now and then double; commands are obeyed.

    A subclass has the `spec` of a deployment, and a `metric` to fill in: first its levels, then its `counters`.
    """

    spec: dict[str, object]
    metric: bytes
    counters: int
    most_sources: int

    def __init__(self, deployments: int, per_app: int, start: float, steps_per_s: int = STEPS_PER_S) -> None:
        self.per_app, self._start, self._steps, self._steps_per_s = per_app, start, 0, steps_per_s
        self._random = random = np.random.default_rng(1)
        self._usual = random.lognormal(np.log(25), 0.6, deployments)
        self._swing = random.normal(0, SWING, deployments)
        self.replicas = np.ceil(self._usual / CAPACITY_RPS).astype(int).clip(1, MAX_REPLICAS)
        self._ready, self._ready_at = self.replicas.copy(), np.full(deployments, np.inf)
        self._counts = np.zeros((deployments, self.most_sources, self.counters))
        self._live = np.zeros((deployments, self.most_sources), bool)
        self._report_phase = random.random(self._live.shape)
        self._index()

    @property
    def now(self) -> float:
        return self._start + self._steps / self._steps_per_s

    @property
    def apps(self) -> int:
        return len(self.replicas) // self.per_app

    @property
    def requests(self) -> list[list[float]]:
        """The last count of requests that each source of each deployment has reported."""
        return self._counts[..., 0].tolist()

    def widened(self, deployments: int) -> "Traffic":
        """The same fleet over and over, in `STEPS_PER_S` bursts. From here on, each copy goes its own way."""
        wide = copy(self)
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                setattr(wide, name, np.resize(column, (deployments, *column.shape[1:])))
        wide._steps, wide._steps_per_s = self._steps * STEPS_PER_S // self._steps_per_s, STEPS_PER_S
        wide._report_phase = (wide._report_phase + self._random.random((deployments, 1)) / REPORT_S) % 1
        wide._index()
        return wide

    def step(self) -> list[tuple[bytes, bytes]]:
        """The keys and values of the next burst."""
        events = self._metrics() + self._observations()
        self._steps += 1
        if self._steps % self._steps_per_s == 0:
            self._pass_a_second()
        return events

    def obey(self, command: Command) -> None:
        if isinstance(command, Scale) and command.app.startswith("app-"):
            row = int(command.app[4:]) * self.per_app + int(command.deployment[6:])
            self.replicas[row], self._ready[row] = command.replicas, min(self._ready[row], command.replicas)
            self._ready_at[row] = min(self._ready_at[row], self.now + STARTUP_S)
            self._changed.append(row)

    def _sources(self, ready: np.ndarray) -> np.ndarray | int:
        return SOURCES

    def _serve(self, rate: np.ndarray, ready: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The levels of each source that reports, and the rises of its counters, with that of `requests` first."""
        raise NotImplementedError

    def _index(self) -> None:
        names = [(app_name(row // self.per_app), row % self.per_app) for row in range(len(self.replicas))]
        self._keys = [app.encode() for app, _ in names]
        self._names = [f'"app":"{app}","deployment":"model-{number}"'.encode() for app, number in names]
        steps = REPORT_S * self._steps_per_s
        report_step = (self._report_phase * steps).astype(int)
        self._reporting = [np.nonzero(report_step == step) for step in range(steps)]
        steps = OBSERVE_S * self._steps_per_s
        observe_step = self._random.integers(steps, size=len(names))
        self._observed = [np.flatnonzero(observe_step == step).tolist() for step in range(steps)]
        self._changed: list[int] = []

    def _pass_a_second(self) -> None:
        count = len(self._swing)
        self._swing += self._random.normal(-self._swing / SWING_S, SWING * np.sqrt(2 / SWING_S))
        self._swing += np.log(2) * (self._random.random(count) < 1 / SURGE_EVERY_S)
        started = np.flatnonzero(self._ready_at <= self.now)
        self._ready[started], self._ready_at[started] = self.replicas[started], np.inf
        self._changed += started.tolist()

    def _metrics(self) -> list[tuple[bytes, bytes]]:
        rows, sources = who = self._reporting[self._steps % len(self._reporting)]
        live = sources < self._sources(self._ready[rows])
        ended, self._live[who] = self._live[who] & ~live, live
        self._counts[rows[ended], sources[ended]] = 0
        gone = [
            (self._keys[row], GONE % (self.now, self._names[row], source))
            for row, source in np.column_stack(who)[ended]
        ]
        return gone + self._reports(rows[live], sources[live])

    def _reports(self, rows: np.ndarray, sources: np.ndarray) -> list[tuple[bytes, bytes]]:
        who = rows, sources
        levels, rises = self._serve(self._usual[rows] * np.exp(self._swing[rows]), self._ready[rows])
        self._counts[who] += np.column_stack(rises)
        reports = np.column_stack([sources, *levels, self._counts[who]]).tolist()
        now, keys, names, metric = self.now, self._keys, self._names, self.metric
        return [
            (keys[row], metric % (now, names[row], *values)) for row, values in zip(rows.tolist(), reports, strict=True)
        ]

    def _observations(self) -> list[tuple[bytes, bytes]]:
        rows, self._changed = {*self._observed[self._steps % len(self._observed)], *self._changed}, []
        return [
            (self._keys[row], OBSERVED % (self.now, self._names[row], self.replicas[row], self._ready[row]))
            for row in rows
        ]


class Gateways(Traffic):
    """Gateways that count requests, and no tokens."""

    spec = {"max_replicas": 200, "policy": {"capacity_rps": CAPACITY_RPS}}
    metric = b'{"type":"metric","ts":%.3f,%s,"source":"source-%d","ongoing":%d,"queued":%d,"requests":%d,"late":%d}'
    counters, most_sources = 2, SOURCES

    def _serve(self, rate: np.ndarray, ready: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        poisson, served = self._random.poisson, np.minimum(rate, ready * CAPACITY_RPS) / SOURCES
        queued = poisson(np.maximum(rate / SOURCES - served, 0) * REPORT_S)
        return [poisson(served * SERVICE_S), queued], [poisson(served * REPORT_S) + queued, queued]


class LlmServers(Traffic):
    """Batching servers that report all that vLLM's do. Each ready replica is a source, and says when it is gone."""

    spec = {"max_replicas": MAX_REPLICAS, "policy": {"max_ttft": "2.5s", "max_tpot": "100ms", "objective": 0.95}}
    metric = (
        b'{"type":"metric","ts":%.3f,%s,"source":"source-%d","kind":"replica","ongoing":%d,"queued":%d,'
        b'"gauges":{"kv_cache":%.4f},"requests":%d,"late":%d,"started":%d,"finished":%d,"slow":%d,'
        b'"prompt_tokens":%d,"output_tokens":%d,"ttft_seconds":%.4f,"itl_seconds":%.4f}'
    )
    counters, most_sources = 9, MAX_REPLICAS

    def _sources(self, ready: np.ndarray) -> np.ndarray:
        return ready

    def _serve(self, rate: np.ndarray, ready: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        random, prefill_s = self._random, PROMPT_TOKENS * PROMPT_TOKEN_S
        offered = rate * (prefill_s + OUTPUT_TOKENS * OUTPUT_TOKEN_S) / ready
        load = np.minimum(offered, FULL)
        tpot_s, served = EMPTY_STEP_S / (1 - load), rate * load / offered / ready
        started = random.poisson(served * REPORT_S)
        queued = random.poisson(np.maximum(rate / ready - served, 0) * REPORT_S)
        late, slow = random.binomial(started, np.clip((load - KNEE) / (1 - KNEE), 0.005, 1), (2, len(rate)))
        prompt, output = (random.gamma(started, mean).round() for mean in (PROMPT_TOKENS, OUTPUT_TOKENS))
        ongoing = random.poisson(served * OUTPUT_TOKENS * tpot_s)
        cache = np.minimum(ongoing * (PROMPT_TOKENS + OUTPUT_TOKENS / 2) / CACHE_TOKENS, 1)
        seconds = started * prefill_s / (1 - load), output * tpot_s
        return [ongoing, queued, cache], [started + queued, late, started, started, slow, prompt, output, *seconds]


KINDS = {"llm": LlmServers, "gateways": Gateways}


class Rehearsal:
    """Fills the histories of a few deployments in simulated time, up to the present, for a fleet to be copied from."""

    def __init__(self, kind: type[Traffic], per_app: int) -> None:
        self.traffic = traffic = kind(REHEARSED, per_app, time.time() - HISTORY_S, steps_per_s=1)
        self._engine = Engine()
        deployments = {f"model-{each}": kind.spec for each in range(per_app)}
        for number in range(traffic.apps):
            spec = {"app": app_name(number), "deployments": deployments}
            self._engine.fold(Apply(ts=traffic.now, spec=spec), traffic.now)
        began = time.monotonic()  # Not CPU time, because a busy machine carries less than a quiet one.
        self.catch_up()
        self.core_share = (time.monotonic() - began) / HISTORY_S / REHEARSED  # What one deployment took.

    def catch_up(self) -> None:
        traffic, engine = self.traffic, self._engine
        while time.time() - traffic.now > 1:
            now = traffic.now
            for _, value in traffic.step():
                engine.fold(decode_event(value), now)
            for command in engine.tick(now).commands:
                traffic.obey(command)

    def copies(self, deployments: int) -> Iterator[tuple[str, bytes, bytes]]:
        """Each app's name, state and accepted spec."""
        names = [app_name(number) for number in range(self.traffic.apps)]
        originals = [(name, self._engine.snapshot(name), encode(self._engine.owner(name).accepted())) for name in names]
        for number in range(deployments // self.traffic.per_app):
            original, *parts = originals[number % len(originals)]
            name = app_name(number)
            yield name, *(part.replace(original.encode(), name.encode()) for part in parts)
