"""A worker's CPU time for each event, decisions and commits included, beside two consumers that do nothing."""

import asyncio
import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import msgspec
from aiokafka import AIOKafkaConsumer
from faststream.kafka import KafkaBroker
from load import PARTITIONS, Fleet, fleet_parser, rates, rehearsals, require, require_all_folded, servers, usage

from setpoint_adapters.kafka.consumer import GATHER_BYTES, GATHER_MS, MAX_POLL_RECORDS
from support.servers import wait_until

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
    kind: str = ""
    gauges: dict[str, float] | None = None
    started: float = 0
    finished: float = 0
    slow: float = 0
    prompt_tokens: float = 0
    output_tokens: float = 0
    ttft_seconds: float = 0
    itl_seconds: float = 0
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
        return {f"{peer.__name__}_us": pool.submit(run, peer, options=options).result() for peer in (bare, faststream)}


def read_backlog(fleet: Fleet, earlier: dict[bytes, bytes]) -> dict[str, float]:
    """A new worker reads the log from an earlier state. The log has the ticks, so each decision is made again."""
    fleet.rewind(earlier)
    worker = fleet.serve()
    wait_until(lambda: worker.output.count("took over a partition") == PARTITIONS, "the worker to load its state")
    before, began = usage(worker), time.time()
    wait_until(lambda: time.sleep(0.25) or len(fleet.deciding(since=began)) == PARTITIONS, "the backlog to be read")
    work = rates(worker, before)
    require_all_folded(work)
    require(worker.stop() == 0, "the worker did not stop cleanly")
    return work


def measure(fleet: Fleet, seconds: float) -> dict[str, dict]:
    worker = fleet.serve()
    fleet.settle(worker)
    earlier = fleet.copy_store()
    time.sleep(2)  # Redis stood still for the copy, and the worker catches up.
    with fleet.keeping_pace(worker) as live:
        time.sleep(seconds)
    rate = live["events_per_s"]
    live |= peers(fleet, rate, seconds / 3, auto_offset_reset="latest", **GATHERING)
    fleet.verify(worker)
    backlog = read_backlog(fleet, earlier) | peers(fleet, rate, seconds / 2, auto_offset_reset="earliest")
    return {"live": live, "backlog": backlog}


def main() -> None:
    parser = fleet_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for which the worker is measured")
    options = parser.parse_args()
    runs = {}
    with servers() as (kafka, redis):
        for rehearsal in rehearsals(options):
            with Fleet(kafka, redis, rehearsal, options.deployments) as fleet:
                runs[rehearsal.traffic.per_app] = run = measure(fleet, options.seconds)
            print(run, flush=True)
    ratios = {
        f"vs_{peer}{suffix}": round(
            max(run[part]["us_per_event"] / run[part][f"{peer}_us"] for run in runs.values()), 2
        )
        for part, suffix in (("live", ""), ("backlog", "_backlog"))
        for peer in ("bare", "faststream")
    }
    rss_mb = max(run["live"]["rss_mb"] for run in runs.values())
    print(json.dumps(ratios | {"rss_mb": rss_mb, "deployments": options.deployments, "by_deployments_an_app": runs}))


if __name__ == "__main__":
    main()
