"""A large fleet under live traffic, on real servers: what the benchmarks of the worker share. It needs Linux."""

import asyncio
import multiprocessing
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import TemporaryDirectory

import confluent_kafka
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from setpoint.core.engine.engine import Engine
from setpoint.core.engine.owner import Owner
from setpoint.storage.formats import CHECKPOINT, SNAPSHOT, Checkpoint, Heartbeat, Position, Snapshot
from setpoint.storage.reader import StateReader
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_bus, open_store
from setpoint_schemas import decode_event, encode
from setpoint_schemas.codec import decode_command
from setpoint_schemas.commands import Command, Scale
from setpoint_schemas.events import Apply
from setpoint_schemas.ports import Commit, Lease, Outgoing
from setpoint_schemas.topics import DEFAULT_PARTITIONS as PARTITIONS
from setpoint_schemas.topics import Topics, partition_of
from support.installation import Installation, fetch
from support.servers import Kafka, Process, Redis, wait_until

SOURCES = 10
REPORT_S = 5
OBSERVE_S = 10
STEPS_PER_S = 50  # Reports leave in this many bursts a second.
STARTUP_S = 45
CAPACITY_RPS = 4
SERVICE_S = 2
SWING, SWING_S = 0.4, 900  # The logarithm of a rate wanders this far, over about this time.
SURGE_EVERY_S = 3600
HISTORY_S = 1220  # A deployment's longest history is its chart, of twenty minutes.
REHEARSED = 400
SETTLE_S = 10
MAX_UNSENT = 20_000
SPEC = {"max_replicas": 200, "policy": {"capacity_rps": CAPACITY_RPS}}

METRIC = b'{"type":"metric","ts":%.3f,%s,"source":"gateway-%d","ongoing":%d,"queued":%d,"requests":%d,"late":%d}'
OBSERVED = b'{"type":"scale.observed","ts":%.3f,%s,"replicas":%d,"ready":%d}'


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"the figures would mean nothing: {failure}")


def events_per_s(deployments: int) -> float:
    return deployments * (SOURCES / REPORT_S + 1 / OBSERVE_S)


def app_name(number: int) -> str:
    return f"app-{number:06}"


class Traffic:
    """What gateways and an actuator say of a fleet. Rates wander, and now and then double; orders are obeyed."""

    def __init__(self, deployments: int, per_app: int, start: float) -> None:
        self.per_app, self._start, self._steps = per_app, start, 0
        self._random = random = np.random.default_rng(1)
        self._usual = random.lognormal(np.log(25), 0.6, deployments)
        self._swing = random.normal(0, SWING, deployments)
        self.replicas = np.ceil(self._usual / CAPACITY_RPS).astype(int)
        self._ready, self._ready_at = self.replicas.copy(), np.full(deployments, np.inf)
        self.requests = np.zeros((deployments, SOURCES), int)
        self._late = self.requests.copy()
        self._report_step = random.permutation(self.requests.size).reshape(-1, SOURCES) % (REPORT_S * STEPS_PER_S)
        self._observe_step = random.integers(OBSERVE_S * STEPS_PER_S, size=deployments)
        self._index()

    @property
    def now(self) -> float:
        return self._start + self._steps / STEPS_PER_S

    @property
    def apps(self) -> int:
        return len(self.replicas) // self.per_app

    def widened(self, deployments: int) -> "Traffic":
        """The same fleet over and over. From here on, each copy goes its own way."""
        wide = copy(self)
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                setattr(wide, name, np.resize(column, (deployments, *column.shape[1:])))
        wide._index()
        return wide

    def step(self) -> list[tuple[bytes, bytes]]:
        """The keys and values of the next burst."""
        self._steps += 1
        if self._steps % STEPS_PER_S == 0:
            self._pass_a_second()
        return self._metrics() + self._observations()

    def obey(self, command: Command) -> None:
        if isinstance(command, Scale) and command.app.startswith("app-"):
            row = int(command.app[4:]) * self.per_app + int(command.deployment[6:])
            self.replicas[row], self._ready[row] = command.replicas, min(self._ready[row], command.replicas)
            self._ready_at[row] = min(self._ready_at[row], self.now + STARTUP_S)
            self._changed.append(row)

    def _index(self) -> None:
        names = [(app_name(row // self.per_app), row % self.per_app) for row in range(len(self.replicas))]
        self._keys = [app.encode() for app, _ in names]
        self._names = [f'"app":"{app}","deployment":"model-{number}"'.encode() for app, number in names]
        self._reporting = [np.nonzero(self._report_step == step) for step in range(REPORT_S * STEPS_PER_S)]
        self._observed = [
            np.flatnonzero(self._observe_step == step).tolist() for step in range(OBSERVE_S * STEPS_PER_S)
        ]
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
        rate = self._usual[rows] * np.exp(self._swing[rows]) / SOURCES
        served = np.minimum(rate, self._ready[rows] * CAPACITY_RPS / SOURCES)
        queued = self._random.poisson((rate - served) * REPORT_S)
        self._late[who] += queued
        self.requests[who] += self._random.poisson(served * REPORT_S) + queued
        columns = rows, sources, self._random.poisson(served * SERVICE_S), queued, self.requests[who], self._late[who]
        now, keys, names = self.now, self._keys, self._names
        reports = np.column_stack(columns).tolist()
        return [(keys[row], METRIC % (now, names[row], *values)) for row, *values in reports]

    def _observations(self) -> list[tuple[bytes, bytes]]:
        rows, self._changed = {*self._observed[self._steps % len(self._observed)], *self._changed}, []
        return [
            (self._keys[row], OBSERVED % (self.now, self._names[row], self.replicas[row], self._ready[row]))
            for row in rows
        ]


class Rehearsal:
    """Fills the histories of a few deployments in simulated time, up to the present, for a fleet to be copied from."""

    def __init__(self, per_app: int) -> None:
        """The apps are applied over ten seconds, which spreads their decisions."""
        start = time.time() - HISTORY_S
        self.traffic = traffic = Traffic(REHEARSED, per_app, start)
        self._engine = Engine()
        for number in range(traffic.apps):
            self._run(start + 10 * number / traffic.apps)
            spec = {"app": app_name(number), "deployments": {f"model-{each}": SPEC for each in range(per_app)}}
            self._engine.fold(Apply(ts=traffic.now, spec=spec), traffic.now)
        self.catch_up()

    def catch_up(self) -> None:
        while time.time() - self.traffic.now > 1:
            self._run(time.time())

    def copies(self, deployments: int) -> Iterator[tuple[str, bytes, bytes]]:
        """Each app's name, state and accepted spec."""
        names = [app_name(number) for number in range(self.traffic.apps)]
        originals = [(name, self._engine.snapshot(name), encode(self._engine.owner(name).accepted())) for name in names]
        for number in range(deployments // self.traffic.per_app):
            original, *parts = originals[number % len(originals)]
            name = app_name(number)
            yield name, *(part.replace(original.encode(), name.encode()) for part in parts)

    def _run(self, until: float) -> None:
        traffic, engine = self.traffic, self._engine
        while traffic.now < until:
            events, now = traffic.step(), traffic.now
            for _, value in events:
                engine.fold(decode_event(value), now)
            for command in engine.tick(now).commands:
                traffic.obey(command)


class Fleet(ExitStack):
    """An installation with default settings, whose store holds a rehearsed fleet, and whose traffic is flowing."""

    def __init__(self, kafka: Kafka, redis: Redis, deployments: int, per_app: int) -> None:
        super().__init__()
        prefix = f"by{per_app}"
        self.topics = Topics(prefix)
        self.settings = Settings(kafka=kafka.address, redis=Secret(redis.url), prefix=prefix)
        folder = Path(self.enter_context(TemporaryDirectory(prefix="setpoint-bench-")))
        self._site = self.enter_context(Installation(folder))
        self._site.settings = {"kafka": kafka.address, "redis": redis.url, "prefix": prefix}
        traffic = asyncio.run(self._store(Rehearsal(per_app), deployments))
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        self._on_time = spawn.Event()
        sender = spawn.Process(target=send, args=(traffic, kafka.address, self.topics, theirs, self._on_time))
        sender.start()
        theirs.close()
        self.callback(sender.kill)

    def serve(self) -> Process:
        return self._site.serve()

    def settle(self) -> None:
        require(self._on_time.wait(120), "this machine cannot send the traffic in real time")
        wait_until(lambda: len(self.deciding(since=0)) == PARTITIONS, "the workers to catch up")
        time.sleep(SETTLE_S)

    def deciding(self, since: float) -> list[int]:
        """The partitions that have been committed `since`, with no decision overdue by a second."""
        heartbeats = enumerate(asyncio.run(self._heartbeats()))
        return [
            number for number, heartbeat in heartbeats if heartbeat.at > since and heartbeat.next_due > time.time() - 1
        ]

    def stop_traffic(self) -> Traffic:
        self._pipe.send("stop")
        return self._pipe.recv()

    def verify(self, worker: Process) -> None:
        """Stops the traffic and the worker, and compares what the store holds with what was sent."""
        traffic, stopped_at = self.stop_traffic(), time.time()
        wait_until(lambda: len(self.deciding(since=stopped_at + 2)) == PARTITIONS, "the worker to read the rest")
        counts = usage(worker)
        for name in "faults", "rejections", "events_dropped":
            require(not counts[name], f"the worker counted {counts[name]:g} {name}")
        require(worker.stop() == 0, "the worker did not stop cleanly")
        deployments = [
            each for owner in asyncio.run(self._owners(traffic)) for each in owner.state.deployments.values()
        ]
        for deployment, sent in zip(deployments, traffic.requests.tolist(), strict=True):
            name, sources = f"{deployment.app}/{deployment.name}", deployment.sources.by_name
            folded = [sources[f"gateway-{number}"].requests.value for number in range(SOURCES)]
            require(folded == sent, f"{name} has not folded its last reports")
            require(deployment.resolver.recommender.ran_at > stopped_at - 12, f"{name} has not decided of late")
            require(len(deployment.history.points()) == 120, f"{name}'s history is not full")

    async def _store(self, rehearsal: Rehearsal, deployments: int) -> Traffic:
        async with open_bus(self.settings, wait=True) as bus, open_store(self.settings) as store:
            rehearsal.catch_up()
            snapshots, specs = [{} for _ in range(PARTITIONS)], []
            for name, state, accepted in rehearsal.copies(deployments):
                snapshots[partition_of(name, PARTITIONS)][name] = SNAPSHOT.encode(Snapshot(0, state))
                specs.append(Outgoing(self.topics.specs, name.encode(), accepted))
            await bus.send(specs)
            checkpoint = CHECKPOINT.encode(Checkpoint(Position(), 0, Heartbeat(PARTITIONS, 0, 0)))
            for number, held in enumerate(snapshots):
                await store.acquire(lease := Lease(number, "rehearsal"))
                commit = Commit(number=1, checkpoint=checkpoint, outbox=None, snapshots=held, summaries={}, removed=[])
                await store.commit(lease, commit)
        return rehearsal.traffic.widened(deployments)

    async def _heartbeats(self) -> list[Heartbeat]:
        async with open_store(self.settings) as store:
            return await StateReader(store, PARTITIONS).heartbeats()

    async def _owners(self, traffic: Traffic) -> list[Owner]:
        async with open_store(self.settings) as store:
            reader = StateReader(store, PARTITIONS)
            return [await reader.owner(app_name(number)) for number in range(traffic.apps)]


@contextmanager
def servers(**redis_settings: str) -> Iterator[tuple[Kafka, Redis]]:
    with Kafka(fast_start=False) as kafka, Redis(settings=redis_settings) as redis:
        yield kafka, redis


def producer(address: str, **options: object) -> confluent_kafka.Producer:
    return confluent_kafka.Producer(
        {"bootstrap.servers": address, "log_level": 2, "partitioner": "murmur2_random", **options}
    )


def command_reader(address: str, topics: Topics, **options: object) -> confluent_kafka.Consumer:
    reader = confluent_kafka.Consumer(
        {"bootstrap.servers": address, "log_level": 2, "group.id": "unused", "enable.auto.commit": False, **options}
    )
    reader.assign([confluent_kafka.TopicPartition(topics.commands, number, 0) for number in range(PARTITIONS)])
    return reader


def send(traffic: Traffic, address: str, topics: Topics, parent: Connection, on_time: Event) -> None:
    """Sends the traffic in real time, until the parent speaks or dies."""
    os.setsid()  # As the servers do. Linux shares the cores out by session.
    events, topic = producer(address), topics.events
    commands = command_reader(address, topics, **{"fetch.min.bytes": 100_000, "fetch.wait.max.ms": 250})
    while not parent.poll(max(0.0, traffic.now - time.time())):
        if time.time() - traffic.now < 0.1:
            on_time.set()
        for key, value in traffic.step():
            events.produce(topic, value, key)
        events.poll(0)
        if len(events) > MAX_UNSENT:
            events.flush()
        for message in commands.consume(1000, 0):
            traffic.obey(decode_command(message.value()))
    events.flush()
    commands.close()
    parent.send(traffic)


def usage(worker: Process) -> Counter[str]:
    """Its own metrics, summed over their labels and without their prefix, and what the kernel says of it."""
    counts: Counter[str] = Counter()
    _, page = fetch(worker, "/metrics")
    user, system = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    counts["cpu_s"], counts["wall_s"] = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), time.monotonic()
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            counts[sample.name.removeprefix("setpoint_").removesuffix("_total")] += sample.value
    return counts


def peak_rss_mb(worker: Process) -> int:
    return round(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) * 1024 / 1e6)


def watch(workers: list[Process], seconds: float) -> list[dict[str, float]]:
    """What each does in that time. It includes one scrape of its metrics, as Prometheus would make."""
    before = [usage(worker) for worker in workers]
    time.sleep(seconds)
    return [rates(worker, start) for worker, start in zip(workers, before, strict=True)]


def rates(worker: Process, before: Counter[str]) -> dict[str, float]:
    used = usage(worker) - before
    commits, wall_s = used["commit_duration_seconds_count"], used["wall_s"]
    require(used["events"] and used["commands"] and commits, "a worker read, sent or committed nothing")
    return {
        "us_per_event": round(used["cpu_s"] / used["events"] * 1e6, 2),
        "core_share": round(used["cpu_s"] / wall_s, 3),
        "events_per_s": round(used["events"] / wall_s),
        "commands_per_s": round(used["commands"] / wall_s, 1),
        "commits_per_s": round(commits / wall_s, 1),
        "rss_mb": peak_rss_mb(worker),
        "load_average": round(os.getloadavg()[0], 1),
    }
