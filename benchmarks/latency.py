"""The wall time from producing an urgent event to consuming its command, while a worker carries a large fleet."""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Callable
from math import isclose
from random import Random

import numpy as np
from load import SPEC, Fleet, command_reader, events_per_s, producer, rates, require, servers, usage

from setpoint_schemas import encode
from setpoint_schemas.codec import decode_command
from setpoint_schemas.commands import Command, InstanceLaunch, Scale
from setpoint_schemas.events import Apply, Bundle, Demand, Event, LaunchFailed, Metric

PROBES_PER_S = 25
PATIENCE_S = 60
NODE_TYPES = {"cheap": {"resources": {"gpu": 1}, "price": 1}, "dear": {"resources": {"gpu": 1}, "price": 2}}


class Probes:
    """Apps at zero and pools with a launch under way, each of which is disturbed once."""

    def __init__(self, fleet: Fleet, count: int) -> None:
        self._topic = fleet.topics.events
        self._events = producer(fleet.settings.kafka, **{"linger.ms": 0, "socket.nagle.disable": True})
        self._commands = command_reader(fleet.settings.kafka, fleet.topics)
        self._owners = [f"{'pool' if number % 2 else 'idle'}-{number}" for number in range(count)]
        self._heard: dict[str, list[tuple[float, Command]]] = defaultdict(list)

    def prepare(self) -> None:
        for owner in self._owners:
            if owner.startswith("pool"):
                self._send(Apply(ts=time.time(), spec={"pool": owner, "max_instances": 10, "node_types": NODE_TYPES}))
                bundles = [Bundle(resources={"gpu": 1}, count=2)]
                self._send(Demand(ts=time.time(), pool=owner, requester="jobs", bundles=bundles))
            else:
                model = {**SPEC, "min_replicas": 0, "initial_replicas": 0}
                self._send(Apply(ts=time.time(), spec={"app": owner, "deployments": {"model": model}}))
        self._await_commands(1)

    def run(self) -> dict[str, list[float]]:
        """At random times, whether or not the last was answered, so that a stall counts for all that it delays."""
        self._listen(until=time.perf_counter() + 2)  # The fleet's commands have piled up meanwhile.
        random, due, sent_at = Random(1), time.perf_counter(), {}
        for owner in self._owners:
            due += random.expovariate(PROBES_PER_S)
            self._listen(until=due)
            event = self._disturbance(owner)
            sent_at[owner] = time.perf_counter()
            self._send(event)
        self._await_commands(2)
        self._commands.close()
        waits_ms = defaultdict(list)
        for owner in self._owners:
            heard_at, command = self._heard[owner][1]
            launch = isinstance(command, InstanceLaunch)
            require(command.shape == {"dear": 2} if launch else command.reason == "wake", f"{owner} got {command}")
            waits_ms["launch_error" if launch else "wake"].append((heard_at - sent_at[owner]) * 1000)
        return waits_ms

    def _disturbance(self, owner: str) -> Event:
        [(_, first)] = self._heard[owner]
        if isinstance(first, InstanceLaunch):
            failure = {"request_id": first.request_id, "node_type": "cheap", "code": "InsufficientInstanceCapacity"}
            return LaunchFailed(ts=time.time(), pool=owner, **failure)
        return Metric(ts=time.time(), app=owner, deployment="model", source="gateway", queued=1)

    def _send(self, event: Event) -> None:
        self._events.produce(self._topic, encode(event), event.owner)
        self._events.poll(0)

    def _await_commands(self, count: int) -> None:
        def answered() -> bool:
            return all(len(self._heard[owner]) >= count for owner in self._owners)

        self._listen(time.perf_counter() + PATIENCE_S, answered)
        require(answered(), "a command never came")

    def _listen(self, until: float, enough: Callable[[], bool] = bool) -> None:
        while (left_s := until - time.perf_counter()) > 0 and not enough():
            if message := self._commands.poll(left_s):
                command = decode_command(message.value())
                if isinstance(command, Scale | InstanceLaunch):
                    self._heard[command.owner].append((time.perf_counter(), command))


def percentiles(waits_ms: list[float]) -> dict[str, float]:
    figures = np.percentile(waits_ms, [50, 99, 100]).round(1).tolist()
    return dict(zip(("p50_ms", "p99_ms", "max_ms"), figures, strict=True))


def measure(fleet: Fleet, deployments: int, count: int) -> dict[str, object]:
    worker, probes = fleet.serve(), Probes(fleet, count)
    probes.prepare()
    fleet.settle()
    before = usage(worker)
    waits_ms = probes.run()
    work = rates(worker, before)
    require(isclose(work["events_per_s"], events_per_s(deployments), rel_tol=0.05), "the worker did not keep pace")
    fleet.verify(worker)
    kinds = {kind: percentiles(each) for kind, each in waits_ms.items()}
    return {**percentiles([wait for each in waits_ms.values() for wait in each]), **kinds, "worker": work}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, default=10_000)
    parser.add_argument("--probes", type=int, default=1000)
    options = parser.parse_args()
    results = {}
    with servers(appendonly="no") as (kafka, redis):  # To rewrite its log, Redis would take one of the cores.
        for per_app in 1, 10:
            with Fleet(kafka, redis, options.deployments, per_app) as fleet:
                results[per_app] = measure(fleet, options.deployments, options.probes)
            print(f"{options.deployments // per_app} apps of {per_app}: {results[per_app]}", flush=True)
    print(json.dumps({"p99_ms": max(each["p99_ms"] for each in results.values()), "by_deployments_an_app": results}))


if __name__ == "__main__":
    main()
