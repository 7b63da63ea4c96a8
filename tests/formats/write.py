"""Writes the specimen of the current format: `PYTHONPATH=tests python -m formats.write`. Never for a released one."""

import asyncio
import copy
import sys

import msgspec
from msgspec import inspect
from redis import Redis as Client
from structlog.testing import capture_logs

from formats.meaning import accepted, opened
from formats.specimen import HERE, Specimen
from formats.story import Negligent, Story, remembering
from setpoint.core.engine.owner import FORMAT, Owner
from setpoint.worker.recording import recording
from setpoint_adapters.memory import MemoryStore
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_store
from setpoint_schemas.ports import Commit, Lease
from support.differences import spelled_out
from support.rig import Rig
from support.servers import Redis
from support.virtual_time import run_virtually


class Camera(MemoryStore):
    """Once armed, it keeps the store and the topics as they are at the next commit that has a config to update."""

    armed, picture, topics = False, None, None

    def __init__(self, rig):
        super().__init__()
        self._rig = rig

    async def commit(self, lease, commit):
        await super().commit(lease, commit)
        if self.armed and b"config.update" in (commit.outbox or b""):
            self.armed, self.picture = False, copy.deepcopy(self.slots)
            self.topics = {name: _records(self._rig, name) for name in ("specs", "commands")}


async def play():
    async with Rig.open() as rig:
        rig.store = camera = Camera(rig)
        story = Story(rig)
        worker = await rig.serve(policies={"remembering": remembering})
        await rig.actuate(Negligent(rig.cloud, rig.bus.clock))
        reporting = asyncio.create_task(story.report())
        await story.before()
        camera.armed = True
        await story.after()
        reporting.cancel()
        await worker.stop()
        topics = camera.topics | {"events": _records(rig, "events")}
        lines = [line async for line in recording(rig.bus, await rig.log.offsets(rig.bus.topics.events))]
        return camera.picture, topics, lines, [record.value for record in rig.records("commands")]


async def through_redis(slots, url):
    async with open_store(Settings(redis=Secret(url))) as store:
        leases = [Lease(partition, "fence") for partition in sorted(slots)]
        for lease in leases:
            await store.acquire(lease)
            contents = {name: getattr(slots[lease.partition], name) for name in ("outbox", "snapshots", "summaries")}
            await store.commit(lease, Commit(number=1, checkpoint=slots[lease.partition].checkpoint, **contents))
        return [await opened(store, lease) for lease in leases]


def _records(rig, topic):
    return [msgspec.structs.asdict(record) for record in rig.records(topic)]


def _hashes(url):
    with Client.from_url(url, protocol=2) as client:
        hashes = {key.decode(): client.hgetall(key) for key in sorted(client.keys())}
    return {key: {name.decode(): fields[name] for name in sorted(fields)} for key, fields in hashes.items()}


def unseen_structs(partitions):
    """Those that an owner may hold, and none of these does."""
    possible, seen = set(), set()

    def walk_type(node):
        if isinstance(node, inspect.StructType):
            if node.cls in possible:
                return
            possible.add(node.cls)
        for child in _parts(node):
            walk_type(child)

    def walk_value(value):
        seen.add(type(value))
        for child in _parts(value):
            walk_value(child)

    walk_type(inspect.type_info(Owner))
    walk_value(partitions)
    return sorted(kind.__name__ for kind in possible - seen)


def _parts(value):
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


def main(arguments):
    specimen = Specimen(HERE / str(FORMAT))
    if specimen.folder.exists() and arguments != ["--unreleased"]:
        return f"Format {FORMAT} has its specimen. If no release has that format, replace it with --unreleased."
    with capture_logs():
        slots, topics, lines, commands = run_virtually(play())
    with Redis() as redis:
        partitions, hashes = asyncio.run(through_redis(slots, redis.url)), _hashes(redis.url)
    specimen.folder.mkdir(exist_ok=True)
    specimen.write_document("redis", hashes)
    specimen.write_document("topics", topics)
    specimen.write_document("meaning", spelled_out({"store": partitions, "specs": accepted(topics["specs"])}))
    specimen.write_lines("recording", lines)
    specimen.write_lines("commands", commands)
    print(f"Wrote format {FORMAT}. Structs that it lacks: {', '.join(unseen_structs(partitions)) or 'none'}.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
