"""A large fleet under live traffic, on real servers: what the benchmarks of the worker share. It needs Linux."""

import argparse
import asyncio
import multiprocessing
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_longlong
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import TemporaryDirectory

import confluent_kafka
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis as Client
from traffic import KINDS, Rehearsal, Traffic, app_name

from setpoint.core.engine.owner import Owner
from setpoint.storage.formats import CHECKPOINT, SNAPSHOT, Checkpoint, Heartbeat, Position, Snapshot
from setpoint.storage.reader import StateReader
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_bus, open_store
from setpoint_schemas.codec import decode_command
from setpoint_schemas.ports import Commit, Lease, Outgoing
from setpoint_schemas.topics import DEFAULT_PARTITIONS as PARTITIONS
from setpoint_schemas.topics import Topics, partition_of
from support.installation import Installation, fetch
from support.servers import Kafka, Process, Redis, wait_until

MOST_DEPLOYMENTS = 10_000
CORE_SHARE = 0.15  # What the rehearsal would take of a core at the fleet's size. A worker takes over twice as much.
SETTLE_S = 10
MAX_UNSENT = 20_000


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"the figures would mean nothing: {failure}")


def require_all_folded(work: dict[str, float]) -> None:
    require(work["dropped_share"] < 0.01, f"the worker passed over events, which costs less than folding them: {work}")


def fleet_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--deployments", type=int, help=f"by default, what this machine carries, to {MOST_DEPLOYMENTS}")
    parser.add_argument("--sources", choices=KINDS, default="llm")
    parser.add_argument("--per-app", type=int, nargs="+", default=[1, 10], help="a run for each size of app")
    return parser


def rehearsals(options: argparse.Namespace) -> Iterator[Rehearsal]:
    """One for each size of app. Unless `options.deployments` is set, the speed of the first sets it."""
    for per_app in options.per_app:
        rehearsal = Rehearsal(KINDS[options.sources], per_app)
        carried = CORE_SHARE / rehearsal.core_share
        options.deployments = options.deployments or min(MOST_DEPLOYMENTS, max(100, int(carried // 100) * 100))
        print(f"{options.deployments} deployments, in apps of {per_app}", flush=True)
        yield rehearsal


class Fleet(ExitStack):
    """An installation with default settings, whose store holds a rehearsed fleet, and whose traffic is flowing."""

    def __init__(self, kafka: Kafka, redis: Redis, rehearsal: Rehearsal, deployments: int) -> None:
        super().__init__()
        prefix = f"by{rehearsal.traffic.per_app}"
        self._redis = Client.from_url(redis.url)
        self.callback(self._redis.flushall)
        self._snapshots: list[dict[str, bytes]] = [{} for _ in range(PARTITIONS)]
        self.topics = Topics(prefix)
        self.settings = Settings(kafka=kafka.address, redis=Secret(redis.url), prefix=prefix)
        folder = Path(self.enter_context(TemporaryDirectory(prefix="setpoint-bench-")))
        self._site = self.enter_context(Installation(folder))
        self._site.settings = {"kafka": kafka.address, "redis": redis.url, "prefix": prefix}
        traffic = asyncio.run(self._store(rehearsal, deployments))
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        self._on_time, self._sent = spawn.Event(), spawn.RawValue("q")
        sender = spawn.Process(target=send, args=(traffic, self.settings, theirs, self._on_time, self._sent))
        sender.start()
        theirs.close()
        self.callback(sender.kill)

    def serve(self) -> Process:
        """Waits for the sender first. A worker would take the burst in which it catches up for an overload."""
        require(self._on_time.wait(120), "this machine cannot send the traffic in real time")
        return self._site.serve()

    def apps_on(self, partition: int) -> list[str]:
        return list(self._snapshots[partition])

    def settle(self, *workers: Process) -> None:
        """A worker that starts on a backlog may pass over metrics for a minute, so this waits until none does."""
        wait_until(lambda: len(self.deciding(since=0)) == PARTITIONS, "the workers to catch up")
        wait_until(lambda: not any(run["dropped_share"] for run in watch(workers, SETTLE_S)), "every event to be read")

    @contextmanager
    def keeping_pace(self, worker: Process) -> Iterator[dict[str, float]]:
        """Fills in what the worker does meanwhile, which must be to read as many events as are sent."""
        work: dict[str, float] = {}
        before, sent, began = usage(worker), self._sent.value, time.monotonic()
        yield work
        sent_per_s = (self._sent.value - sent) / (time.monotonic() - began)
        work |= rates(worker, before)
        require(work["events_per_s"] > 0.9 * sent_per_s, f"the worker fell behind {sent_per_s:.0f} a second: {work}")
        require_all_folded(work)

    def deciding(self, since: float) -> list[int]:
        """The partitions that have been committed `since`, with no decision overdue by a second."""
        heartbeats = enumerate(asyncio.run(self._heartbeats()))
        return [
            number for number, heartbeat in heartbeats if heartbeat.at > since and heartbeat.next_due > time.time() - 1
        ]

    def copy_store(self) -> dict[bytes, bytes]:
        """Every key of Redis, as of one instant."""
        keys, transaction = self._redis.keys(), self._redis.pipeline()
        for key in keys:
            transaction.dump(key)
        return dict(zip(keys, transaction.execute(), strict=True))

    def rewind(self, copy: dict[bytes, bytes]) -> None:
        """Puts an earlier state back, so that the next worker has the log since to read and to decide on again."""
        for key, value in copy.items():
            self._redis.restore(key, 0, value, replace=True)

    def verify(self, worker: Process) -> None:
        """Stops the traffic and the worker, and compares what the store holds with what was sent."""
        self._pipe.send("stop")
        traffic, stopped_at = self._pipe.recv(), time.time()
        wait_until(lambda: len(self.deciding(since=stopped_at + 2)) == PARTITIONS, "the worker to read the rest")
        counts = usage(worker)
        for name in "faults", "rejections":
            require(not counts[name], f"the worker counted {counts[name]:g} {name}")
        require(worker.stop() == 0, "the worker did not stop cleanly")
        owners = asyncio.run(self._owners(traffic))
        deployments = [(owner, each) for owner in owners for each in owner.state.deployments.values()]
        for (owner, deployment), sent in zip(deployments, traffic.requests, strict=True):
            name, sources = f"{deployment.app}/{deployment.name}", deployment.sources.by_name
            folded = {source: each.requests.value for source, each in sources.items() if each.requests}
            last = {f"source-{number}": count for number, count in enumerate(sent) if count}
            complete = {source: count for source, count in folded.items() if count} == last
            thinned = owner.behind_since is not None  # A takeover may leave a worker behind for a minute.
            require(complete or thinned, f"{name} has not folded its last reports")
            require(deployment.resolver.recommender.ran_at > stopped_at - 12, f"{name} has not decided of late")
            require(len(deployment.history.points()) == 120, f"{name}'s history is not full")

    async def _store(self, rehearsal: Rehearsal, deployments: int) -> Traffic:
        async with open_bus(self.settings, wait=True) as bus:
            rehearsal.catch_up()
            specs = []
            for name, state, accepted in rehearsal.copies(deployments):
                self._snapshots[partition_of(name, PARTITIONS)][name] = SNAPSHOT.encode(Snapshot(0, state))
                specs.append(Outgoing(self.topics.specs, name.encode(), accepted))
            await bus.send(specs)
        await self._store_snapshots()
        return rehearsal.traffic.widened(deployments)

    async def _store_snapshots(self) -> None:
        checkpoint = CHECKPOINT.encode(Checkpoint(Position(), 0, Heartbeat(PARTITIONS, 0, 0)))
        async with open_store(self.settings) as store:
            for number, held in enumerate(self._snapshots):
                stored = await store.acquire(lease := Lease(number, "rehearsal"))
                parts = {"checkpoint": checkpoint, "outbox": None, "snapshots": held, "summaries": {}, "removed": []}
                await store.commit(lease, Commit(number=stored.number + 1, **parts))

    async def _heartbeats(self) -> list[Heartbeat]:
        async with open_store(self.settings) as store:
            return await StateReader(store, PARTITIONS).heartbeats()

    async def _owners(self, traffic: Traffic) -> list[Owner]:
        async with open_store(self.settings) as store:
            reader = StateReader(store, PARTITIONS)
            return [await reader.owner(app_name(number)) for number in range(traffic.apps)]


@contextmanager
def servers() -> Iterator[tuple[Kafka, Redis]]:
    """Redis keeps its append-only log, and syncs it as it does by default."""
    with Kafka(fast_start=False) as kafka, Redis(settings={"appendonly": "yes", "appendfsync": "everysec"}) as redis:
        yield kafka, redis


def producer(address: str, **options: object) -> confluent_kafka.Producer:
    return confluent_kafka.Producer(
        {"bootstrap.servers": address, "log_level": 2, "partitioner": "murmur2_random", **options}
    )


def consumer(address: str, **options: object) -> confluent_kafka.Consumer:
    return confluent_kafka.Consumer(
        {"bootstrap.servers": address, "log_level": 2, "group.id": "unused", "enable.auto.commit": False, **options}
    )


def command_reader(address: str, topics: Topics, **options: object) -> confluent_kafka.Consumer:
    reader = consumer(address, **options)
    reader.assign([confluent_kafka.TopicPartition(topics.commands, number, 0) for number in range(PARTITIONS)])
    return reader


def send(traffic: Traffic, settings: Settings, parent: Connection, on_time: Event, sent: c_longlong) -> None:
    """Sends the traffic in real time, until the parent speaks or dies."""
    os.setsid()  # As the servers do. Linux shares the cores out by session.
    address, topics = settings.kafka, Topics(settings.prefix)
    events, topic = producer(address, **{"enable.idempotence": True}), topics.events
    commands = command_reader(address, topics, **{"fetch.min.bytes": 100_000, "fetch.wait.max.ms": 250})
    while not parent.poll(max(0.0, traffic.now - time.time())):
        if time.time() - traffic.now < 0.1:
            on_time.set()
        for key, value in (burst := traffic.step()):
            events.produce(topic, value, key)
        sent.value += len(burst)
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
    _, page = fetch(worker, "/metrics")
    user, system = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    counts = Counter(cpu_s=(int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), wall_s=time.monotonic())
    totals = (line for line in page.splitlines() if "app=" not in line)  # A fleet's gauges take seconds to parse.
    for family in text_string_to_metric_families("\n".join(totals)):
        for sample in family.samples:
            counts[sample.name.removeprefix("setpoint_").removesuffix("_total")] += sample.value
    return counts


def peak_rss_mb(worker: Process) -> int:
    return round(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) * 1024 / 1e6)


def watch(workers: Sequence[Process], seconds: float) -> list[dict[str, float]]:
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
        "dropped_share": round(used["events_dropped"] / used["events"], 4),
        "commands_per_s": round(used["commands"] / wall_s, 1),
        "commits_per_s": round(commits / wall_s, 1),
        "rss_mb": peak_rss_mb(worker),
        "load_average": round(os.getloadavg()[0], 1),
    }
