"""Which worker reads a foreign topic, and from where."""

import asyncio
import json

import pytest
from structlog.testing import capture_logs

from setpoint.ingest.topics import translate_topics
from setpoint_adapters.bus import Bus, read_to_end
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.memory import MemoryLog, MemoryStore
from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas.ports import Outgoing, Topic
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from support.metric_formats import adapter_record, applied
from support.virtual_time import run_virtually
from support.world import EPOCH

ROUTE = {"topic": "samples", "format": "prometheus", "mapping": "mine", "app": "chat", "deployment": "llm", "linger": 1}


def test_one_worker_reads_only_fresh_samples_and_another_takes_over():
    settings = load_settings(mappings={"mine": {"ongoing": "active"}}, ingest=[ROUTE])

    async def story():
        clock = LoopClock(start=EPOCH)
        bus = await Bus.open(MemoryLog(clock), Topics(), Keyring([]), clock, 1)

        async def export(each):
            for gpu in 0, 1:  # One source, over two partitions.
                record = adapter_record("active", each, clock.now(), pod="p0", gpu=str(gpu))
                await bus.log.send([Outgoing("samples", None, record, partition=gpu)])
            await asyncio.sleep(5)

        workers = [asyncio.create_task(translate_topics(settings, bus, MemoryStore())) for _ in range(2)]
        await asyncio.sleep(5)  # They wait for the topic.
        await bus.log.create([Topic(name="samples", partitions=2)])
        for each in 500, 1, 2:
            await export(each)
        workers[0].cancel()
        await asyncio.sleep(5)
        await export(3)
        workers[0] = asyncio.create_task(translate_topics(settings, bus, MemoryStore()))
        await asyncio.sleep(5)
        workers[1].cancel()
        await asyncio.sleep(5)
        await export(4)
        return [json.loads(record.value)["ongoing"] async for record in read_to_end(bus.log, bus.topics.events)]

    assert run_virtually(story()) == [2, 4, 6, 8]


MISTAKES = {
    "none": ({}, []),
    "the topic": ({"topic": "sample"}, ["the topic sample does not exist"]),
    "the app": ({"app": "caht"}, ["no app named caht has been applied; did you mean chat?"]),
    "a label": ({"match": {"pod": "p1"}}, ["no record has held any of active with the labels {'pod': 'p1'}"]),
    "a metric": ({"mapping": "other"}, ["no record has held any of activ"]),
}


@pytest.mark.parametrize(("mistake", "causes"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_a_route_is_logged(mistake, causes):
    mappings = {"mine": {"ongoing": "active"}, "other": {"ongoing": "activ"}}
    settings = load_settings(mappings=mappings, ingest=[ROUTE | mistake])

    async def story():
        clock = LoopClock(start=EPOCH)
        bus = await Bus.open(MemoryLog(clock), Topics(), Keyring([]), clock, 1)
        await bus.log.create([Topic(name="samples", partitions=1)])
        await bus.send([bus.spec_record(applied("chat"))])
        worker = asyncio.create_task(translate_topics(settings, bus, MemoryStore()))
        for _ in range(5):
            await asyncio.sleep(30)
            await bus.log.send([Outgoing("samples", None, adapter_record("active", 1, clock.now(), pod="p0"))])
        await asyncio.wait([worker], timeout=2)

    with capture_logs() as logs:
        run_virtually(story())
    assert sorted({each["error"] for each in logs if each["log_level"] == "warning"}) == causes
