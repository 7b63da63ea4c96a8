"""The faults that are injected into workers and servers. Faults overlap, but each process has one at a time."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import cycle
from random import Random

from benchmarks.chaos.checker import Flush
from setpoint.storage.formats import OUTBOX
from setpoint_schemas.topics import Topics
from support.servers import free_port

WORKERS = 3
SESSION_TIMEOUT_S = 3
MAX_STOP_ATTEMPTS = 60
TIMEOUT_S = 180


class Faults:
    def __init__(self, installation, brokers, redis, probe, *, break_outbox=False):
        self.injected = Counter()
        self.flushes = []
        self.episodes = []  # Of `BrokerFaults`, on a cluster.
        self.outboxes_orphaned = 0
        self._installation, self._brokers, self._redis, self._probe = installation, cycle(brokers), redis, probe
        self._break_outbox = break_outbox
        self._started = []
        self._available_workers = asyncio.Queue()
        self._kafka_lock, self._redis_lock = asyncio.Lock(), asyncio.Lock()
        for _ in range(WORKERS):
            self._available_workers.put_nowait(self._serve())
        self._running = set(self._started)

    async def all_working(self):
        async with asyncio.timeout(TIMEOUT_S):
            while not all(map(_partitions_of, self._running)):
                self.check_workers()
                await asyncio.sleep(0.2)

    def check_workers(self):
        for worker in self._running:
            worker.check()

    def errors(self):
        """What any worker has logged as an error. An outage is only a warning."""
        return [line for worker in self._started for line in _logged(worker) if line["level"] == "error"]

    async def run_round(self, seed, *, flush):
        """Every kind of fault once, in an order and at times that the seed decides."""
        draw = Random(f"storm {seed}")
        kinds = [self.kill, self.kill_before_publishing, self.freeze, self.restart_kafka, self.restart_redis]
        kinds += [self.roll_back_redis, *([self.flush] if flush else [])]
        async with asyncio.TaskGroup() as tasks:
            for fault in draw.sample(kinds, len(kinds)):
                await asyncio.sleep(draw.uniform(1, 7))
                tasks.create_task(self.inject(fault, draw.random()))

    async def inject(self, fault, severity=0.0):
        print(time.strftime("%X"), fault.__name__.replace("_", " "), flush=True)
        await fault(severity)
        self.injected[fault.__name__] += 1

    async def kill(self, severity):
        await self._replace(await self._available_workers.get(), 4 * severity)

    async def kill_before_publishing(self, severity):
        """Kill a worker between a commit and its commands, milliseconds that chance would seldom hit."""
        worker = await self._available_workers.get()
        async with self._kafka_lock, self._redis_lock:
            orphaned = await self._stop_with_outbox(worker)
            self.outboxes_orphaned += len(orphaned)
            for partition in orphaned if self._break_outbox else ():
                await self._probe.drop_outbox(partition)
        await self._replace(worker, 4 * severity)

    async def freeze(self, severity):
        """Suspend a worker until its partitions have gone to others. It resumes as if it still held them."""
        worker = await self._available_workers.get()
        os.kill(worker.pid, signal.SIGSTOP)
        await asyncio.sleep(SESSION_TIMEOUT_S + 2 + 6 * severity)
        os.kill(worker.pid, signal.SIGCONT)
        self._available_workers.put_nowait(worker)

    async def restart_kafka(self, severity):
        async with self._kafka_lock, _down(next(self._brokers)):
            await asyncio.sleep(20 * severity**3)  # Mostly brief, and now and then past every client's time-out.

    async def restart_redis(self, severity):
        async with self._redis_lock, _down(self._redis):
            await asyncio.sleep(0.5 + 4 * severity)

    async def roll_back_redis(self, severity):
        """Restart Redis without its last writes, as in a fail-over to a replica that lagged."""
        async with self._redis_lock:
            [journal] = self._redis.folder.glob("**/*.incr.aof")
            kept = journal.stat().st_size
            await asyncio.sleep(1 + 2 * severity)
            async with _down(self._redis):
                os.truncate(journal, kept)

    async def flush(self, severity):
        async with self._redis_lock, asyncio.timeout(TIMEOUT_S):
            before, after = await self._probe.copy(then_flush=True), {}
            while len(after) < len(before):
                await asyncio.sleep(0.05)
                after = {at: stored for at, stored in enumerate(await self._probe.copy()) if stored.checkpoint} | after
            self.flushes.append(Flush(before, after))

    async def _stop_with_outbox(self, worker):
        """Suspend a worker while Redis holds its commit back, so it never learns that the commit succeeded."""
        for _ in range(MAX_STOP_ATTEMPTS):
            os.kill(worker.pid, signal.SIGCONT)
            await asyncio.sleep(0.2)
            async with self._probe.holding_writes():
                await asyncio.sleep(0.3)
                os.kill(worker.pid, signal.SIGSTOP)
                before = await self._probe.copy()
            after = await self._probe.copy()
            if orphaned := [at for at in _partitions_of(worker) if _commands_in(after[at]) - _commands_in(before[at])]:
                return orphaned
        return []

    async def _replace(self, worker, after_s):
        self._running.remove(worker)
        worker.check()
        worker.kill()
        await asyncio.sleep(after_s)
        self._running.add(successor := self._serve())
        self._available_workers.put_nowait(successor)

    def _serve(self):
        options = "--http", f"127.0.0.1:{free_port()}", "--policy", "by_load=support.policies:by_load"
        options += "--policy", "slow=benchmarks.chaos.tenants:slow"
        self._started.append(self._installation.start("serve", *options))
        return self._started[-1]


@asynccontextmanager
async def _down(server):
    server.kill()
    yield
    await asyncio.to_thread(server.start)


def _commands_in(stored):
    return {record.value for record in OUTBOX.decode_or_none(stored.outbox) or () if record.topic == Topics().commands}


def _logged(worker):
    return [json.loads(line) for line in worker.output.splitlines() if line.startswith("{") and line.endswith("}")]


def _partitions_of(worker):
    joins = [line["partitions"] for line in _logged(worker) if line["event"] == "joined the group"]
    return joins[-1] if joins else []
