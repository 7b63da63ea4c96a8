"""One worker's process, and the unreliable paths from it to the log, the group and the store."""

import asyncio
import random
from contextlib import asynccontextmanager

from setpoint.worker.worker import Worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.local_log import LocalConsumer
from setpoint_schemas.ports import Unreachable

SESSION_S = 4.0


class Machine:
    """It is the worker's `Log` and its `Store`. Anything may happen before a call takes effect, and after."""

    def __init__(self, world, seed):
        self.world = world
        self.random = random.Random(seed)
        self.dead = False
        self.frozen_until = self.cut_off_until = 0.0
        self.stop = asyncio.Event()
        self.consumer = None
        bus = Bus(self, world.bus.topics, world.bus.partitions, world.bus.keyring, world.clock)
        self.worker = Worker(bus, self, world.policies)
        self.task = asyncio.create_task(self.worker.run(self.stop))

    def crash(self):
        self.dead = True
        self.task.cancel()

    def freeze(self, seconds):
        """As SIGSTOP does. It learns only some time after it wakes that the group has gone on without it."""
        self.frozen_until = self.world.clock.monotonic() + seconds
        self.cut_off(seconds + self.random.uniform(0, 3))

    def cut_off(self, seconds):
        """From the group's coordinator alone: it carries on working."""
        self.cut_off_until = self.world.clock.monotonic() + seconds

    @property
    def reachable(self):
        return not self.dead and self.world.clock.monotonic() >= self.cut_off_until

    async def step(self):
        world = self.world
        world.steps += world.faulty
        if (world.faulty and world.steps == world.plan.crash_at_step) or world.chance("crash", self.random):
            self.crash()
        if world.chance("freeze", self.random):
            self.freeze(self.random.uniform(1, 12))
        if world.chance("slow call", self.random):
            await asyncio.sleep(self.random.expovariate(3))
        if (frozen_s := self.frozen_until - world.clock.monotonic()) > 0:
            await asyncio.sleep(frozen_s)
        if self.dead:
            raise asyncio.CancelledError

    async def call(self, effect, *args):
        await self.step()
        if (
            self.world.clock.monotonic()
            < self.world.down_until["log" if effect.__self__ is self.world.log else "store"]
        ):
            raise Unreachable("the server is down")
        if self.world.chance("failed call", self.random):
            raise Unreachable("the request was lost")
        result = await effect(*args)
        await self.step()
        if self.world.chance("failed call", self.random):
            raise Unreachable("the answer was lost")
        return result

    async def acquire(self, lease):
        return await self.call(self.world.store.acquire, lease)

    async def commit(self, lease, commit):
        await self.call(self.world.store.commit, lease, commit)

    async def trim(self, lease, number):
        await self.call(self.world.store.trim, lease, number)

    async def summaries(self, partition):
        return await self.call(self.world.store.summaries, partition)

    async def offsets(self, topic, only=None):
        return await self.call(self.world.log.offsets, topic, only)

    def read(self, topic, offsets):
        return self.world.log.read(topic, offsets)

    async def send(self, records):
        await asyncio.sleep(0.002)
        if self.world.chance("torn send", self.random):
            await self.call(self.world.log.send, records[: self.random.randrange(len(records))])
            self.world.later(self.random.uniform(0, 3), self.world.log.send, records)
            raise Unreachable("it timed out, and may still arrive")
        await self.call(self.world.log.send, records)

    @asynccontextmanager
    async def join(self, topic, group, member):
        self.consumer = Consumer(self, self.world.log.topics[topic], member)
        self.world.group.enter(self.consumer)
        try:
            yield self.consumer
        finally:
            if not self.dead:
                self.world.group.leave(self.consumer)


class Consumer(LocalConsumer):
    def __init__(self, machine, topic, member):
        super().__init__(topic, machine.world.clock, machine.world.group, member)
        self.machine = machine

    async def poll(self, timeout_s):
        await self.machine.step()
        batches = await super().poll(timeout_s)
        for partition, records in batches.items():
            if self.machine.world.chance("redelivery", self.machine.random):
                self.seek(partition, records[0].offset)
        return batches

    async def rejoin(self):
        await self.machine.step()
        self._group.changed.set()

    async def commit(self, offsets):
        await self.machine.step()
        if self in self._group.members:
            await super().commit(offsets)


class Coordinator:
    """As Kafka's: it waits a session for a silent member, then gives its partitions away without telling it."""

    def __init__(self, shuffle):
        self.members, self.committed = [], {}
        self.changed = asyncio.Event()
        self._known, self._silent_s, self._shuffle = [], {}, shuffle

    def commit(self, offsets):
        self.committed.update(offsets)

    def enter(self, consumer):
        self._known.append(consumer)
        self.changed.set()

    def leave(self, consumer):
        self._known.remove(consumer)
        self.changed.set()

    async def watch(self):
        while True:
            await asyncio.sleep(1)
            for each in self._known:
                self._silent_s[each] = 0 if each.machine.reachable else self._silent_s.get(each, 0) + 1
                if self._silent_s[each] >= SESSION_S if each in self.members else each.machine.reachable:
                    self.changed.set()

    async def rebalance(self):
        while True:
            await self.changed.wait()
            if reachable := [each for each in self._known if each.machine.reachable]:
                await asyncio.gather(*(each.revoke() for each in reachable), return_exceptions=True)
            self.changed.clear()
            self.members = [each for each in reachable if each in self._known and not each.machine.dead]
            self._shuffle(self.members)
            for place, each in enumerate(self.members):
                each.assign(each.partitions[place :: len(self.members)])
