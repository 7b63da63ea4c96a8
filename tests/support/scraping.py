"""The scraper, in this process and on a log in memory."""

import asyncio
import json
from contextlib import asynccontextmanager

from setpoint.ingest.run import open_scraper
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.memory import MemoryLog
from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from support.metric_formats import applied


class Scraping:
    def __init__(self, bus, reader, task):
        self.events = []
        self._bus, self._reader, self._task = bus, reader, task

    async def apply(self, **llm):
        await self._bus.send([self._bus.spec_record(applied("chat", **llm))])

    async def poll(self, timeout_s=0.05):
        assert not self._task.done(), self._task.exception()
        events = [json.loads(record.value) for record in (await self._reader.poll(timeout_s)).get(0, ())]
        self.events += events
        return events

    async def more(self, count):
        events = []
        while len(events) < count:
            events += await self.poll()
        return events

    async def until(self, **fields):
        """The next event that has these fields."""
        while True:
            for event in await self.poll():
                if fields.items() <= event.items():
                    return event

    async def wait_for(self, condition):
        while not condition():
            await self.poll()


@asynccontextmanager
async def scraping(settings, discover=None, clock=None, **llm):
    """Runs a scraper with these written settings. `llm`, if it is given, is the spec of the deployment chat/llm."""
    bus = await Bus.open(MemoryLog(SystemClock()), Topics(), Keyring([]), clock or SystemClock(), 1)
    scrape = {"interval": "250ms", "timeout": 60} | settings.get("scrape", {})
    loaded = load_settings(environ={}, **settings | {"scrape": scrape})
    async with (
        asyncio.timeout(200),
        open_scraper(loaded, bus, discover) as scraper,
        bus.log.read(bus.topics.events, {0: 0}) as reader,
    ):
        running = Scraping(bus, reader, task := asyncio.create_task(scraper.run()))
        try:
            if llm:
                await running.apply(**llm)
            yield running
        finally:
            task.cancel()
            await asyncio.wait([task])
