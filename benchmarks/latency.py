"""The wall time from producing an urgent event to consuming its command, while a worker carries a large fleet."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from random import Random

import numpy as np
from load import Fleet, command_reader, fleet_parser, producer, rehearsals, require, servers
from traffic import LlmServers

from setpoint_schemas import encode
from setpoint_schemas.codec import decode_command
from setpoint_schemas.commands import Command, InstanceLaunch, ReplicaStart, Scale
from setpoint_schemas.events import Apply, Bundle, Demand, Event, InstanceStatus, Inventory, LaunchFailed, Metric

PROBES_PER_S = 25
PATIENCE_S = 60
NODE_TYPES = {"cheap": {"resources": {"gpu": 1}, "price": 1}, "dear": {"resources": {"gpu": 1}, "price": 2}}
AT_ZERO = {**LlmServers.spec, "min_replicas": 0, "initial_replicas": 0}


class Wake:
    """An app at zero gets a request, and is scaled up."""

    name = "wake"

    def __init__(self, number: int) -> None:
        self.owner = f"{self.name}-{number}"

    def prepare(self) -> list[Event]:
        """The events that lead to the owner's first `scale` or `instance.launch`."""
        return [Apply(ts=time.time(), spec={"app": self.owner, "deployments": {"model": AT_ZERO}})]

    def disturb(self, first: Command) -> Event:
        return Metric(ts=time.time(), app=self.owner, deployment="model", source="gateway", queued=1)

    def is_answer(self, command: Command) -> bool:
        return isinstance(command, Scale) and command.reason == "wake"


class PooledWake(Wake):
    """An app with managed replicas gets a request, and starts one on an idle instance of its pool."""

    name = "pooled_wake"

    def prepare(self) -> list[Event]:
        pool, now = f"{self.owner}-pool", time.time()
        model = {**AT_ZERO, "control": "replicas", "pool": pool, "resources": {"gpu": 1}}
        return [
            Apply(ts=now, spec={"pool": pool, "max_instances": 1, "idle_timeout": "1h", "node_types": NODE_TYPES}),
            InstanceStatus(ts=now, pool=pool, cloud_id="idle", node_type="cheap", status="running", busy=False),
            Inventory(ts=now, pool=pool, ids=["idle"]),
            Apply(ts=now, spec={"app": self.owner, "deployments": {"model": model}}),
            Inventory(ts=now, app=self.owner, deployment="model", ids=[]),
        ]

    def is_answer(self, command: Command) -> bool:
        return isinstance(command, ReplicaStart) and bool(command.placement)


class LaunchError(Wake):
    """A pool's launch fails, and it launches another type."""

    name = "launch_error"

    def prepare(self) -> list[Event]:
        bundles = [Bundle(resources={"gpu": 1}, count=2)]
        return [
            Apply(ts=time.time(), spec={"pool": self.owner, "max_instances": 10, "node_types": NODE_TYPES}),
            Demand(ts=time.time(), pool=self.owner, requester="jobs", bundles=bundles),
        ]

    def disturb(self, first: Command) -> Event:
        failure = {"request_id": first.request_id, "node_type": "cheap", "code": "InsufficientInstanceCapacity"}
        return LaunchFailed(ts=time.time(), pool=self.owner, **failure)

    def is_answer(self, command: Command) -> bool:
        return isinstance(command, InstanceLaunch) and command.shape == {"dear": 2}


KINDS = Wake, LaunchError, PooledWake


class Probes:
    """Owners of each kind in turn, each of which is disturbed once."""

    def __init__(self, fleet: Fleet, count: int) -> None:
        self._topic = fleet.topics.events
        self._events = producer(fleet.settings.kafka, **{"linger.ms": 0, "socket.nagle.disable": True})
        self._commands = command_reader(fleet.settings.kafka, fleet.topics)
        self._probes = {(probe := KINDS[number % len(KINDS)](number)).owner: probe for number in range(count)}
        self._first: dict[str, Command] = {}
        self._answered_at: dict[str, float] = {}

    def prepare(self) -> None:
        for probe in self._probes.values():
            for event in probe.prepare():
                self._send(event)
        self._await_all(self._first)

    def run(self) -> dict[str, list[float]]:
        """At random times, whether or not the last was answered, so that a stall counts for all that it delays."""
        self._listen(until=time.perf_counter() + 2)  # The fleet's commands have piled up meanwhile.
        require(not self._answered_at, "a probe was answered before it was sent")
        random, due, sent_at = Random(1), time.perf_counter(), {}
        for owner, probe in self._probes.items():
            due += random.expovariate(PROBES_PER_S)
            self._listen(until=due)
            event = probe.disturb(self._first[owner])
            sent_at[owner] = time.perf_counter()
            self._send(event)
        self._await_all(self._answered_at)
        self._commands.close()
        waits_ms = defaultdict(list)
        for owner, probe in self._probes.items():
            waits_ms[probe.name].append((self._answered_at[owner] - sent_at[owner]) * 1000)
        return waits_ms

    def _send(self, event: Event) -> None:
        self._events.produce(self._topic, encode(event), event.owner)
        self._events.poll(0)

    def _await_all(self, heard: dict[str, object]) -> None:
        self._listen(time.perf_counter() + PATIENCE_S, lambda: len(heard) == len(self._probes))
        require(len(heard) == len(self._probes), f"no command came for {sorted(self._probes.keys() - heard)[:5]}")

    def _listen(self, until: float, enough: Callable[[], bool] = bool) -> None:
        while (left_s := until - time.perf_counter()) > 0 and not enough():
            if (message := self._commands.poll(left_s)) and (probe := self._probes.get(message.key().decode())):
                command = decode_command(message.value())
                if isinstance(command, Scale | InstanceLaunch):
                    self._first.setdefault(probe.owner, command)
                if probe.is_answer(command):
                    self._answered_at.setdefault(probe.owner, time.perf_counter())


def percentiles(waits_ms: list[float]) -> dict[str, float]:
    figures = np.percentile(waits_ms, [50, 99, 100]).round(1).tolist()
    return dict(zip(("p50_ms", "p99_ms", "max_ms"), figures, strict=True))


def measure(fleet: Fleet, count: int) -> dict[str, object]:
    worker, probes = fleet.serve(), Probes(fleet, count)
    probes.prepare()
    fleet.settle(worker)
    with fleet.keeping_pace(worker) as work:
        waits_ms = probes.run()
    fleet.verify(worker)
    kinds = {kind: percentiles(each) for kind, each in waits_ms.items()}
    return {**percentiles([wait for each in waits_ms.values() for wait in each]), **kinds, "worker": work}


def main() -> None:
    parser = fleet_parser(__doc__)
    parser.add_argument("--probes", type=int, default=900)
    options = parser.parse_args()
    runs = {}
    with servers() as (kafka, redis):
        for rehearsal in rehearsals(options):
            with Fleet(kafka, redis, rehearsal, options.deployments) as fleet:
                runs[rehearsal.traffic.per_app] = run = measure(fleet, options.probes)
            print(run, flush=True)
    p99_ms = max(run["p99_ms"] for run in runs.values())
    print(json.dumps({"p99_ms": p99_ms, "deployments": options.deployments, "by_deployments_an_app": runs}))


if __name__ == "__main__":
    main()
