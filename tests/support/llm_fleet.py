"""Batching LLM servers in closed loop with the engine. Each replica is in its steady state, so an hour costs little."""

from math import exp
from random import Random

from msgspec import Struct

from support.world import World

STEP_S = 10
COUNTERS = ("requests", "started", "finished", "late", "slow", "prompt_tokens", "output_tokens")
SECONDS = ("ttft_seconds", "itl_seconds")
LEVEL = {"max_ttft": 2.5, "max_tpot": 0.1, "objective": 0.95}


class Hardware(Struct):
    """The seconds of an empty step, and those that an output token and a prompt token add to a step."""

    step_s: float = 0.03
    output_s: float = 0.0005
    prompt_s: float = 0.0001
    room: int = 1000  # Replicas beyond this many are unschedulable.


class Replica:
    def __init__(self, name, ready_at):
        self.name, self.ready_at, self.slowness = name, ready_at, 1
        self.counts = dict.fromkeys((*COUNTERS, *SECONDS), 0.0)


class LlmFleet(World):
    """One deployment for each kind of hardware, behind a router that loads all replicas alike.

    By default a request takes a fifth of a second of a replica, and 5% of requests are slow at a load of 45%.
    """

    def __init__(self, hardware=None, startup_s=60, withheld=()):
        super().__init__()
        self.hardware, self.startup_s, self.withheld = hardware or {"api": Hardware()}, startup_s, withheld
        self.replicas = {kind: [] for kind in self.hardware}
        self.prompt, self.output, self.always_late = 1000, 200, 0.0
        self._random, self._made = Random(1), 0

    def counts(self):
        return {kind: len(replicas) for kind, replicas in self.replicas.items()}

    def ready(self, kind="api"):
        return [each for each in self.replicas[kind][: self.hardware[kind].room] if each.ready_at <= self.t]

    def serve(self, seconds, rps):
        """Returns the share of requests that were on time."""
        requests = missed = 0
        for _ in range(seconds // STEP_S):
            self._resize()
            arrived = rps * self._random.uniform(0.9, 1.1)
            requests, missed = requests + arrived, missed + self._route(arrived)
            self.run(STEP_S, step=STEP_S)
        return 1 - missed / requests if requests else 1.0

    def _resize(self):
        self._keep(self.replay.advance(self.epoch + self.t))
        for kind, replicas in self.replicas.items():
            target = self.target(kind) or 0
            while len(replicas) < target:
                self._made += 1
                replicas.append(Replica(f"pod-{self._made}", self.t + self.startup_s if self.t else 0))
            while len(replicas) > target:
                self.tell("metric", kind, source=replicas.pop().name, gone=True)
            waiting = max(0, target - self.hardware[kind].room)
            self.tell("scale.observed", kind, replicas=target, ready=len(self.ready(kind)), unschedulable=waiting)

    def _route(self, rps):
        prompt, output = (length * self._random.uniform(0.8, 1.2) for length in (self.prompt, self.output))
        work = {kind: each.prompt_s * prompt + each.output_s * output for kind, each in self.hardware.items()}
        serving = [(kind, replica) for kind in self.hardware for replica in self.ready(kind)]
        if not serving:
            return rps
        load = rps / sum(1 / work[kind] for kind, _ in serving)
        return sum(self._work(kind, replica, load / work[kind], load, prompt, output) for kind, replica in serving)

    def _work(self, kind, replica, rps, load, prompt, output):
        hardware = self.hardware[kind]
        token_s = replica.slowness * hardware.step_s / max(0.05, 1 - load)
        slow = 1 / (1 + exp(-6.5 * (token_s / LEVEL["max_tpot"] - 1)))
        late = max(self.always_late, float(load >= 1))
        first_s = hardware.prompt_s * prompt + token_s
        each = (1, 1, 1, late, slow, prompt, output, first_s, output * token_s)
        for name, amount in zip(replica.counts, each, strict=True):
            replica.counts[name] += amount * rps * STEP_S
        report = {**replica.counts, "ongoing": rps * (first_s + output * token_s), "queued": 0}
        known = {name: value for name, value in report.items() if name not in self.withheld}
        self.tell("metric", deployment=kind, source=replica.name, kind="replica", **known)
        return rps * max(slow, late)
