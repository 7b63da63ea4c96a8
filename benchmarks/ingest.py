"""A worker's CPU time for each event, decisions and commits included, beside two consumers that do nothing."""

import argparse
import asyncio
import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import isclose

import msgspec
from aiokafka import AIOKafkaConsumer
from faststream.kafka import KafkaBroker
from load import Fleet, events_per_s, require, servers, watch

from setpoint_adapters.kafka.consumer import GATHER_BYTES, GATHER_MS, MAX_POLL_RECORDS

PEER_WARM_UP_S = 2
GATHERING = {"fetch_max_wait_ms": GATHER_MS, "fetch_min_bytes": GATHER_BYTES}  # As a busy worker fetches.


class Report(msgspec.Struct, gc=False):
    """The least that holds every event of the stream. It checks types, and no limits."""

    type: str
    ts: float
    app: str = ""
    deployment: str = ""
    source: str = ""
    ongoing: float = 0
    queued: float = 0
    requests: float = 0
    late: float = 0
    replicas: int = 0
    ready: int = 0


class Meter:
    """The CPU time of a number of events, after a warm-up."""

    def __init__(self, warm_up: int, events: int) -> None:
        self.done = asyncio.Event()
        self.us_per_event = 0.0
        self._left_to_warm, self._events, self._counted, self._began = warm_up, events, 0, 0.0

    def count(self, events: int) -> None:
        if self._left_to_warm > 0:
            self._left_to_warm -= events
            self._began = time.process_time()
        elif not self.done.is_set():
            self._counted += events
            if self._counted >= self._events:
                self.us_per_event = (time.process_time() - self._began) / self._counted * 1e6
                self.done.set()


async def bare(address: str, topic: str, meter: Meter, **options: object) -> None:
    decode = msgspec.json.Decoder(Report).decode
    async with AIOKafkaConsumer(topic, bootstrap_servers=address, **options) as consumer:
        while not meter.done.is_set():
            for records in (await consumer.getmany(timeout_ms=1000, max_records=MAX_POLL_RECORDS)).values():
                for record in records:
                    decode(record.value)
                meter.count(len(records))


async def faststream(address: str, topic: str, meter: Meter, **options: object) -> None:
    broker = KafkaBroker(address, logger=None)

    @broker.subscriber(topic, batch=True, max_records=MAX_POLL_RECORDS, **options)
    async def handle(events: list[dict]) -> None:
        meter.count(len(events))

    async with broker:
        await broker.start()
        await meter.done.wait()


def consume(peer: Callable, address: str, topic: str, rate: float, seconds: float, options: dict) -> float:
    async def run() -> float:
        meter = Meter(round(rate * PEER_WARM_UP_S), round(rate * seconds))
        await asyncio.wait_for(peer(address, topic, meter, **options), 10 * seconds + 60)
        return round(meter.us_per_event, 2)

    return asyncio.run(run())


def peers(fleet: Fleet, rate: float, seconds: float, **options: object) -> dict[str, float]:
    """Each in a new process, one after the other."""
    run = partial(consume, address=fleet.settings.kafka, topic=fleet.topics.events, rate=rate, seconds=seconds)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return {peer.__name__: pool.submit(run, peer, options=options).result() for peer in (bare, faststream)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=20, help="for which the worker is measured")
    options = parser.parse_args()
    rate = events_per_s(options.deployments)
    ours = {}
    with servers() as (kafka, redis):
        for per_app in 10, 1:
            with Fleet(kafka, redis, options.deployments, per_app) as fleet:
                worker = fleet.serve()
                fleet.settle()
                [ours[per_app]] = watch([worker], options.seconds)
                print(f"{options.deployments // per_app} apps of {per_app}: {ours[per_app]}", flush=True)
                require(isclose(ours[per_app]["events_per_s"], rate, rel_tol=0.05), "the worker did not keep pace")
                if per_app == 1:
                    live = peers(fleet, rate, options.seconds / 2, auto_offset_reset="latest", **GATHERING)
                fleet.verify(worker)
        backlog = peers(fleet, rate, options.seconds, auto_offset_reset="earliest")
    cost = max(each["us_per_event"] for each in ours.values())
    result = {f"vs_{peer}": round(cost / theirs, 2) for peer, theirs in live.items()}
    result["rss_mb"] = max(each["rss_mb"] for each in ours.values())
    result |= {f"vs_{peer}_backlog": round(cost / theirs, 2) for peer, theirs in backlog.items()}
    print(json.dumps(result | {"by_deployments_an_app": ours, "peers_us": {"live": live, "backlog": backlog}}))


if __name__ == "__main__":
    main()
