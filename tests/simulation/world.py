"""A few workers, their users, and everything that can go wrong, all drawn from one seed."""

import asyncio
import copy
import random
from collections import Counter, deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest.mock import patch

from setpoint.worker import saver, shard, worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.memory import MemoryLog, MemoryStore
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from simulation.machine import Coordinator, Machine
from simulation.users import Users, remembering_policy

CALM_S = 32

AT_EACH_CALL = {"crash": 0.01, "freeze": 0.01, "slow call": 0.2, "failed call": 0.05, "torn send": 0.05}
AT_EACH_RECORD = {"redelivery": 0.05, "repeated event": 0.2, "delayed event": 0.1, "wrong partition": 0.3}
EACH_SECOND = {"kill": 0.1, "restart": 0.1, "join": 0.1, "cut off": 0.15, "lost writes": 0.1, "flush": 0.03}


@dataclass
class Plan:
    """Each seed has only some of the faults, since one kind often hides another."""

    seed: int
    odds: dict[str, float] = field(default_factory=dict)
    storm_s: int = 25
    crash_at_step: int | None = None

    @classmethod
    def drawn(cls, seed):
        draw = random.Random(seed)
        faults = AT_EACH_CALL | AT_EACH_RECORD | EACH_SECOND
        return cls(seed, {fault: odds * draw.choice([0.3, 1]) for fault, odds in faults.items() if draw.random() < 0.6})


class World:
    def __init__(self, plan, store=None):
        self.plan, self.store = plan, store or MemoryStore()
        self.random = random.Random(f"world {plan.seed}")
        self.policies = {"remembering": remembering_policy}
        self.faults, self.steps, self.stormy = Counter(), 0, True
        self.machines, self._tasks = [], []
        self._replicas_of_store = deque(maxlen=3)

    def chance(self, fault, draw):
        happens = self.stormy and fault in self.plan.odds and draw.random() < self.plan.odds[fault]
        self.faults[fault] += happens
        return happens

    def later(self, seconds, call, *arguments):
        async def delayed():
            await asyncio.sleep(seconds)
            await call(*arguments)

        self._tasks.append(asyncio.create_task(delayed()))

    async def run(self):
        self.clock = LoopClock(start=1_800_000_000)
        self.log = MemoryLog(self.clock)
        self.bus = await Bus.open(self.log, Topics(), Keyring([b"k" * 32]), self.clock, partitions=2)
        self.group = Coordinator(self.random.shuffle)
        self.users = Users(self)
        for background in self.group.watch, self.group.rebalance, self.users.run, self.users.actuate:
            self.later(0, background)
        with self._small_limits():
            await self._storm()
            await self._calm()
        for task in [*self._tasks, *(machine.task for machine in self.machines)]:
            if task.done() and not task.cancelled():
                task.result()

    def _small_limits(self):
        """So that a fleet of six meets what otherwise takes thousands: stale snapshots and a full outbox."""
        stack = ExitStack()
        stack.enter_context(patch.object(saver, "MIN_PER_BEAT", self.random.choice([1, 1, 8])))
        stack.enter_context(patch.object(shard, "BEAT_S", self.random.choice([2, 4])))
        stack.enter_context(patch.object(shard, "MAX_OUTBOX_BYTES", self.random.choice([300, 1_000_000])))
        stack.enter_context(patch.object(worker, "POLL_S", 5))
        return stack

    async def _storm(self):
        for _ in range(self.plan.storm_s):
            self._keep_one_running()
            await asyncio.sleep(self.random.uniform(0.5, 1.5))
            for fault in EACH_SECOND:
                if self.chance(fault, self.random):
                    self._strike(fault)
            if "lost writes" in self.plan.odds:
                self._replicas_of_store.append(copy.deepcopy(self.store.slots))
        self.stormy = False

    def _strike(self, fault):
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
                self.store.slots = {}
                self._replicas_of_store.clear()

    async def _calm(self):
        for _ in range(CALM_S):
            self._keep_one_running()
            await asyncio.sleep(1)
        self.unready = [trouble for machine in self._running() for trouble in machine.worker.unready()]
        self.users.quiet = True
        await asyncio.sleep(0.1)
        self._tasks.pop(1).cancel()  # No more rebalances, so that the last to hold a partition saves it.
        for machine in self.machines:
            machine.stop.set()
        await asyncio.wait([machine.task for machine in self.machines])

    def _running(self):
        return [machine for machine in self.machines if not (machine.dead or machine.stop.is_set())]

    def _keep_one_running(self):
        if not self._running():
            self._start()

    def _start(self):
        if len(self._running()) < 3:
            self.machines.append(Machine(self, self.random.random()))
