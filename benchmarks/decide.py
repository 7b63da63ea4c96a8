"""The CPU time of one decision under the `ray` policy, beside Ray Serve's own, on the same reports.

Ours is a whole tick: timers, reading, policy, bounds, commands and history. Ray's is the call that its controller makes
for each application. Neither side has a cluster, a network or a store.
"""

import argparse
import gc
import json
import logging
import os
import statistics
import time
from collections import deque
from random import Random

from load import require
from ray.serve._private.autoscaling_state import AutoscalingStateManager
from ray.serve._private.common import (
    RUNNING_REQUESTS_KEY,
    DeploymentID,
    ReplicaID,
    ReplicaMetricReport,
    TimeStampedValue,
)
from ray.serve._private.config import DeploymentConfig
from ray.serve._private.deployment_info import DeploymentInfo
from ray.serve.config import AutoscalingConfig

from setpoint.core.engine.engine import Engine
from setpoint_schemas.events import Apply, Metric, ScaleObserved

REPLICAS = 10
BOUNDS = {"min_replicas": 1, "max_replicas": 100}
SAMPLE_S = 6  # Ray's default: five samples in its look-back period.
LOOK_BACK_SAMPLES = 5
WARM_UP_ROUNDS = 2 * LOOK_BACK_SAMPLES

Name = tuple[str, str]
Samples = dict[Name, list[int]]  # The ongoing requests of each replica.


class Ours:
    """In simulated time. Each replica reports once a round, and each deployment decides once a second."""

    def __init__(self, apps: dict[str, list[str]]) -> None:
        self._engine, self._now = Engine(), 1_800_000_000.0
        self._targets = {(app, name): REPLICAS for app, names in apps.items() for name in names}
        self.commands = 0
        for app, names in apps.items():
            deployments = {name: {**BOUNDS, "policy": {"type": "ray"}} for name in names}
            self._engine.fold(Apply(ts=self._now, spec={"app": app, "deployments": deployments}), self._now)

    def round(self, samples: Samples) -> float:
        spent_s = 0.0
        for second in range(SAMPLE_S):
            self._now += 1
            self._report(samples, second)
            began = time.process_time()
            effects = self._engine.tick(self._now)
            spent_s += time.process_time() - began
            decided = [self._deployment(name).resolver.recommender.ran_at == self._now for name in samples]
            require(all(decided) and not effects.faults, "a deployment did not decide")
            self._targets |= {(each.app, each.deployment): each.replicas for each in effects.commands}
            self.commands += len(effects.commands)
        return spent_s

    def load(self, name: Name) -> float:
        return self._deployment(name).resolver.recommender.policy.loads.mean(SAMPLE_S * LOOK_BACK_SAMPLES)

    def _report(self, samples: Samples, second: int) -> None:
        for (app, name), ongoing in samples.items():
            about = {"ts": self._now, "app": app, "deployment": name}
            if second == 0:
                self._engine.fold(ScaleObserved(**about, replicas=self._targets[app, name], ready=REPLICAS), self._now)
            for number in range(second, REPLICAS, SAMPLE_S):
                metric = Metric(**about, source=f"r{number}", kind="replica", ongoing=float(ongoing[number]))
                self._engine.fold(metric, self._now)

    def _deployment(self, name: Name):
        return self._engine.owner(name[0]).state.deployments[name[1]]


class Rays:
    """Ray reads the real clock, so each round's reports are dated back from the present."""

    def __init__(self, apps: dict[str, list[str]]) -> None:
        self._manager = manager = AutoscalingStateManager()
        self._history: deque[Samples] = deque(maxlen=LOOK_BACK_SAMPLES)
        info = DeploymentInfo(DeploymentConfig(autoscaling_config=AutoscalingConfig(**BOUNDS)), None, 0, "job")
        self._apps = {app: {DeploymentID(name, app): REPLICAS for name in names} for app, names in apps.items()}
        self._replicas: dict[Name, list[ReplicaID]] = {}
        for app, targets in self._apps.items():
            for each in targets:
                manager.register_deployment(each, info, REPLICAS)
                self._replicas[app, each.name] = replicas = [ReplicaID(f"r{n}", each) for n in range(REPLICAS)]
                manager.update_running_replica_ids(each, replicas)

    def round(self, samples: Samples) -> float:
        self._history.append(samples)
        self._report(time.time())
        began = time.process_time()
        for _ in range(SAMPLE_S):
            for app, targets in self._apps.items():
                self._manager.get_decision_num_replicas(app, targets)
        return time.process_time() - began

    def load(self, name: Name) -> float:
        return self._manager.get_last_decision_total_num_requests_for_deployment(DeploymentID(name[1], name[0]))

    def _report(self, now: float) -> None:
        for name, replicas in self._replicas.items():
            for number, replica in enumerate(replicas):
                first = now - SAMPLE_S * len(self._history) + 1 + number % SAMPLE_S
                series = [
                    TimeStampedValue(first + SAMPLE_S * index, float(samples[name][number]))
                    for index, samples in enumerate(self._history)
                ]
                report = ReplicaMetricReport(replica, {RUNNING_REQUESTS_KEY: series}, now)
                self._manager.record_request_metrics_for_replica(report)


def measure(deployments: int, per_app: int, rounds: int) -> dict[str, float]:
    apps = {f"app-{app}": [f"model-{each}" for each in range(per_app)] for app in range(deployments // per_app)}
    ours, rays, random = Ours(apps), Rays(apps), Random(1)
    levels = {(app, name): random.uniform(1, 4) for app, names in apps.items() for name in names}
    times = []
    gc.freeze()  # Or each side would pay for walking the other's objects.
    for _ in range(WARM_UP_ROUNDS + rounds):
        levels = {name: level * random.lognormvariate(0, 0.05) for name, level in levels.items()}
        samples = {name: [round(random.uniform(0, 2 * mean)) for _ in range(REPLICAS)] for name, mean in levels.items()}
        times.append((ours.round(samples), rays.round(samples)))
    del times[:WARM_UP_ROUNDS]
    disagreement = statistics.median(abs(rays.load(name) / ours.load(name) - 1) for name in levels)
    require(disagreement < 0.1, f"the two sides' loads differ by {disagreement:.0%}")
    require(ours.commands > deployments, "no target changed")
    ours_us, ray_us = (statistics.median(side) / (SAMPLE_S * deployments) * 1e6 for side in zip(*times, strict=True))
    return {
        "speedup_vs_ray": round(statistics.median(theirs / own for own, theirs in times), 2),
        "ours_us": round(ours_us, 1),
        "ray_us": round(ray_us, 1),
        "commands": ours.commands,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    results = {}
    for per_app in 1, 10:
        results[per_app] = measure(options.deployments, per_app, options.rounds)
        print(f"{options.deployments // per_app} apps of {per_app}: {results[per_app]}")
    speedup = min(each["speedup_vs_ray"] for each in results.values())
    load = round(os.getloadavg()[0], 1)
    print(json.dumps({"speedup_vs_ray": speedup, "by_deployments_an_app": results, "load_average": load}))


if __name__ == "__main__":
    main()
