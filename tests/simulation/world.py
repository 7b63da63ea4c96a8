"""A few workers, their users, and everything that can go wrong, all drawn from one seed."""

import asyncio
import copy
import random
from collections import Counter, deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest.mock import patch

from setpoint.storage.reader import StateReader
from setpoint.worker import checkpointer, partition_runner, worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.memory import MemoryLog, MemoryStore
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from simulation.cloud import Cloud
from simulation.machine import Coordinator, Machine
from simulation.users import FINAL_LOAD, Users, remembering_policy

START = 1_800_000_000
SETTLED_S = 5  # Longer than a checkpoint step, in which a worker learns that it has lost a partition.
CONVERGE_TIMEOUT_S = 90

AT_EACH_CALL = {"crash": 0.01, "freeze": 0.01, "slow call": 0.2, "failed call": 0.05, "torn send": 0.05}
AT_EACH_RECORD = {"redelivery": 0.05, "repeated event": 0.2, "delayed event": 0.1, "wrong partition": 0.3}
EACH_SECOND = {"kill": 0.1, "restart": 0.1, "join": 0.1, "cut off": 0.15, "lost writes": 0.1, "flush": 0.03}
EACH_SECOND |= {"log outage": 0.05, "store outage": 0.05}


@dataclass
class Plan:
    """Each seed has only some of the faults, since one kind often hides another."""

    seed: int
    odds: dict[str, float] = field(default_factory=dict)
    faulty_s: int = 25
    crash_at_step: int | None = None

    @classmethod
    def drawn(cls, seed):
        draw = random.Random(seed)
        faults = AT_EACH_CALL | AT_EACH_RECORD | EACH_SECOND
        return cls(seed, {fault: odds * draw.choice([0.3, 1]) for fault, odds in faults.items() if draw.random() < 0.6})


@dataclass
class Flush:
    """The store that a flush destroyed, and each partition of each topic at that moment."""

    slots: dict
    written: dict


class World:
    users_type, cloud_type, converge_timeout_s = Users, Cloud, CONVERGE_TIMEOUT_S
    script = "simulation.run"  # It repeats a seed of this world.

    def __init__(self, plan, store=None, open_log=MemoryLog):
        self.plan, self.store, self._open_log = plan, store or MemoryStore(), open_log
        self.random = random.Random(f"world {plan.seed}")
        self.policies = {"remembering": remembering_policy}
        self.faults, self.steps, self.faulty = Counter(), 0, True
        self.machines, self._tasks, self._delayed = [], [], []
        self.down_until = {"log": 0.0, "store": 0.0}
        self._replicas_of_store = deque(maxlen=3)
        self.first_flush = None

    def chance(self, fault, draw):
        happens = self.faulty and fault in self.plan.odds and draw.random() < self.plan.odds[fault]
        self.faults[fault] += happens
        return happens

    def later(self, seconds, call, *arguments):
        async def delayed():
            await asyncio.sleep(seconds)
            await call(*arguments)

        self._delayed.append(asyncio.create_task(delayed()))

    async def run(self):
        self.clock = LoopClock(start=START)
        self.log = self._open_log(self.clock)
        self.bus = await Bus.open(self.log, Topics(), Keyring([b"k" * 32]), self.clock, partitions=2)
        self.group = Coordinator(self.random.shuffle)
        self.users = self.users_type(self)
        self.cloud = self.cloud_type(self.bus, self.users.send)
        self.cloud.counts["chat"] = 0
        background = self.group.rebalance, self.group.watch, self.users.run, self.cloud.run, self.cloud.report
        self._tasks = [asyncio.create_task(each()) for each in background]
        with self._small_limits():
            await self._inject_faults()
            await self._converge()
        self._raise_failures()

    def _raise_failures(self):
        for task in [*self._tasks, *self._delayed, *(machine.task for machine in self.machines)]:
            if task.done() and not task.cancelled():
                task.result()

    def _small_limits(self):
        """Lowers limits, so that six owners meet what otherwise takes thousands: stale snapshots and a full outbox."""
        stack = ExitStack()
        stack.enter_context(patch.object(checkpointer, "MIN_PER_STEP", self.random.choice([1, 1, 8])))
        stack.enter_context(patch.object(partition_runner, "CHECKPOINT_INTERVAL_S", self.random.choice([2, 4])))
        stack.enter_context(patch.object(partition_runner, "MAX_OUTBOX_BYTES", self.random.choice([300, 1_000_000])))
        stack.enter_context(patch.object(worker, "POLL_S", 5))
        stack.enter_context(patch.object(worker, "REPAIR_SPECS_S", SETTLED_S - 1))
        return stack

    async def _inject_faults(self):
        for _ in range(self.plan.faulty_s):
            self._keep_one_running()
            await asyncio.sleep(self.random.uniform(0.5, 1.5))
            for fault in EACH_SECOND:
                if self.chance(fault, self.random):
                    self._inject(fault)
            saved = [slot for slot in self.store.slots.values() if slot.checkpoint]
            if "lost writes" in self.plan.odds and len(saved) == self.bus.partitions:  # To lose them all is a flush.
                self._replicas_of_store.append(copy.deepcopy(self.store.slots))
        self.faulty = False

    def _inject(self, fault):
        victim = self.random.choice(self._running() or self.machines)
        match fault:
            case "kill":
                victim.crash()
            case "restart":
                victim.stop.set()
            case "join":
                self._start()
            case "cut off":
                victim.cut_off(self.random.uniform(4, 12))
                self._start()
            case "lost writes" if self._replicas_of_store:
                self.store.slots = copy.deepcopy(self.random.choice(self._replicas_of_store))
            case "flush":
                if self.first_flush is None:
                    written = {
                        name: [list(each.records) for each in topic.partitions]
                        for name, topic in self.log.topics.items()
                    }
                    self.first_flush = Flush(self.store.slots, written)
                self.store.slots = {}
                self._replicas_of_store.clear()
            case "log outage" | "store outage":
                self.down_until[fault.split()[0]] = self.clock.monotonic() + self.random.uniform(1, 6)

    async def _converge(self):
        settled_s, deadline = 0, self.clock.monotonic() + self.converge_timeout_s
        while settled_s < SETTLED_S or await self._unconverged():
            self._raise_failures()
            assert self.clock.monotonic() < deadline, self._unsettled() or await self._unconverged()
            self._keep_one_running()
            await asyncio.sleep(1)
            settled_s = 0 if self._unsettled() else settled_s + 1
        self.users.quiet = True
        await asyncio.sleep(0.1)
        self._tasks.pop(0).cancel()  # No more rebalances, so that the last to hold a partition saves it.
        for machine in self.machines:
            machine.stop.set()
        await asyncio.wait([machine.task for machine in self.machines])

    def _unsettled(self):
        machines = self._running()
        if not (all(machine.reachable for machine in machines) and all(task.done() for task in self._delayed)):
            return "faults are still in effect"
        live = [each.number for machine in machines for each in machine.worker.runners.values() if each.state == "live"]
        if sorted(live) != list(range(self.bus.partitions)):
            return f"the live partitions are {live}"
        return [problem for machine in machines for problem in machine.worker.why_not_ready()]

    async def _unconverged(self):
        if (count := self.cloud.counts["chat"]) != FINAL_LOAD:
            return f"chat runs {count} replicas for a load of {FINAL_LOAD}"
        pool = await StateReader(self.store, self.bus.partitions).status("gpu")
        if leaked := self.cloud.instances.keys() - (pool.cloud_ids if pool else ()):
            return f"leaked instances: {sorted(leaked)}"
        return None

    def _running(self):
        return [machine for machine in self.machines if not (machine.dead or machine.stop.is_set())]

    def _keep_one_running(self):
        if not self._running():
            self._start()

    def _start(self):
        if len(self._running()) < 3:
            self.machines.append(Machine(self, self.random.random()))
