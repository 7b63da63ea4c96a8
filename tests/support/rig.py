"""Real workers and a real actuator on the in-memory log and store, for tests that break one thing at a time."""

import asyncio
import inspect
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import wraps

import msgspec
from msgspec.structs import replace

from setpoint import Replay
from setpoint.actuators import Actuator
from setpoint.storage.reader import StateReader
from setpoint.worker.recording import recording
from setpoint.worker.worker import Worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.memory import MemoryLog, MemoryStore
from setpoint_adapters.receipts import submit
from setpoint_adapters.simulated import Cloud, Simulated
from setpoint_schemas import decode_command, events
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.rejected import Rejected
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics, partition_of
from support.virtual_time import run_virtually
from support.world import EPOCH

PARTITIONS = 3
PROMPT = {"type": "ray", "target_ongoing_requests": 1, "look_back_period_s": 0}
PROMPT |= {"upscale_delay_s": 0, "downscale_delay_s": 0}
POOL = {"pool": "gpu", "max_instances": 9, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1}}}


def app(name="chat", **deployment):
    """Its one deployment, `llm`, follows the load at once."""
    return {"app": name, "deployments": {"llm": {"max_replicas": 50, "policy": PROMPT, **deployment}}}


def home(owner):
    return partition_of(owner, PARTITIONS)


class Log(MemoryLog):
    """Writes fail while they include a topic whose last word is in `down`, or an events partition that is `offline`."""

    down = offline = ()

    async def send(self, records):
        if any(record.topic.rpartition(".")[2] in self.down for record in records):
            raise Unreachable("no answer in time", server="Kafka at kafka:9092")
        for record in records:
            self._check_online(record.topic, [record.partition])
        await super().send(records)

    async def offsets(self, topic, only=None):
        self._check_online(topic, only)
        return await super().offsets(topic, only)

    def _check_online(self, topic, partitions):
        for partition in self.offline:
            if topic.endswith(".events") and (partitions is None or partition in partitions):
                raise Unreachable(f"partition {partition} of {topic} is offline", server="Kafka at kafka:9092")


class Store(MemoryStore):
    down = False

    async def commit(self, lease, commit):
        if self.down:
            raise Unreachable("no answer in time", server="Redis at redis:6379")
        await super().commit(lease, commit)


@dataclass
class Running:
    worker: Worker | Actuator
    stopping: asyncio.Event
    task: asyncio.Task

    async def stop(self):
        self.stopping.set()
        await self.task

    async def kill(self):
        self.task.cancel()
        await asyncio.wait([self.task])


class Rig:
    def __init__(self, bus):
        self.bus, self.log, self.now = bus, bus.log, bus.clock.now
        self.store, self.cloud = Store(), Cloud()
        self.started = []

    @classmethod
    @asynccontextmanager
    async def open(cls):
        clock = LoopClock(start=EPOCH)
        rig = cls(await Bus.open(Log(clock), Topics(), Keyring(), clock, PARTITIONS))
        try:
            yield rig
        finally:
            for each in rig.started:
                await each.kill()
                if not each.task.cancelled():
                    each.task.result()

    def keyed(self, *keys):
        return replace(self.bus, keyring=Keyring(keys))

    async def serve(self, bus=None, policies=None):
        return await self._start(Worker(bus or self.bus, self.store, policies))

    async def actuate(self, platform=None):
        return await self._start(Actuator(self.bus, platform or Simulated(self.cloud, self.bus.clock), "simulated"))

    async def submit(self, kind, bus=None, **fields):
        """Returns the receipt."""
        [receipt] = await submit(bus or self.bus, [kind(ts=self.now(), **fields)], 5)
        return receipt

    async def apply(self, spec, bus=None):
        return await self.submit(events.Apply, bus, spec=spec)

    def metric(self, ongoing, name="chat", source="edge"):
        return events.Metric(ts=self.now(), app=name, deployment="llm", source=source, ongoing=ongoing)

    async def load(self, ongoing, name="chat", seconds=2):
        for _ in range(seconds):
            await self.bus.publish([self.metric(ongoing, name)])
            await asyncio.sleep(1)

    def partitions(self, topic):
        return self.log.topics[f"setpoint.{topic}"].partitions

    def records(self, topic):
        return [record for segment in self.partitions(topic) for record in segment.records]

    def commands(self, kind=None, since=0):
        """Repeats included."""
        commands = [decode_command(record.value) for record in self.records("commands")]
        return [each for each in commands if kind in (None, each.type) and each.ts >= since]

    def targets(self, name="chat"):
        return [each.replicas for each in self.commands("scale") if each.app == name]

    def rejections(self):
        return [msgspec.json.decode(record.value, type=Rejected) for record in self.records("rejected")]

    async def status(self, name="chat"):
        return await StateReader(self.store).status(name)

    async def replayed(self):
        """The commands that a recording gives."""
        replay, held = Replay(), await self.log.offsets(self.bus.topics.events)
        return [command async for line in recording(self.bus, held) for command in replay.send(line)]

    async def _start(self, worker):
        stopping = asyncio.Event()
        self.started.append(Running(worker, stopping, asyncio.create_task(worker.run(stopping))))
        await asyncio.sleep(0.1)
        return self.started[-1]


def virtually(scenario):
    """Runs an async test in virtual time, with a `Rig` as its first argument."""

    async def run(**arguments):
        async with Rig.open() as rig:
            await scenario(rig, **arguments)

    @wraps(scenario)
    def test(**arguments):
        run_virtually(run(**arguments))

    test.__signature__ = inspect.Signature(list(inspect.signature(scenario).parameters.values())[1:])
    return test
