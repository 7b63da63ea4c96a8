"""Real llama.cpp servers under real requests, read by the scraper and sized by the default policy.

The test runs on a clock of its own. In each step of five seconds, a replica gets the processor time that one long
prompt takes. So replicas add capacity however few cores they share, whatever the machine's speed and load.
"""

import asyncio
import time
from contextlib import ExitStack

import aiohttp

from setpoint_adapters.metric_formats.endpoints import Endpoint
from setpoint_adapters.metric_formats.translator import Origin
from support.scraping import scraping
from support.servers.llama import LlamaCpp
from support.world import World

STEP_S, STARTUP_S = 5, 20
REQUESTS_PER_STEP = 4
SHORT_PROMPT, LONG_PROMPT, OUTPUT = 16, 1024, 4
LLM = {"max_replicas": 8, "initial_replicas": 1, "policy": {"max_ttft": "20s", "objective": 0.95}}


class SteppedClock:
    def __init__(self, start):
        self._now, self._stepped = start, asyncio.Event()

    def now(self):
        return self._now

    monotonic = now

    async def sleep(self, seconds):
        until = self._now + seconds
        while self._now < until:
            await self._stepped.wait()

    def step(self):
        self._now += STEP_S
        self._stepped.set()
        self._stepped.clear()


class Replica:
    def __init__(self, server, ready_at):
        self.server, self.ready_at = server, ready_at
        self.requests = []
        self._stretch = self._wall_itl_s = self._itl_s = 0.0

    @property
    def load(self):
        return sum(not request.done() for request in self.requests)

    async def work(self, cpu_s):
        if not self.load:
            return
        cpu_before, wall_before = self.server.cpu_seconds, time.monotonic()
        while self.load and self.server.cpu_seconds < cpu_before + cpu_s:
            await asyncio.wait([each for each in self.requests if not each.done()], timeout=cpu_s / 10)
        self._stretch = STEP_S * (self.server.cpu_seconds - cpu_before) / cpu_s / (time.monotonic() - wall_before)

    def on_stepped_clock(self, itl_seconds):
        """The server times its tokens by the wall clock, so each rise is converted at the last step's rate."""
        self._itl_s += (itl_seconds - self._wall_itl_s) * self._stretch
        self._wall_itl_s = itl_seconds
        return self._itl_s


class Fleet:
    """Runs as many servers as Setpoint wants, behind a balancer that picks the least loaded."""

    def __init__(self, stack, session):
        self._stack, self._session = stack, session
        self.world = World()
        self.clock = SteppedClock(self.world.epoch)
        self.replicas = []
        self._start_replica(ready_at=0)
        self._step_cpu_s = None

    async def calibrate(self):
        server, costs = self.replicas[0].server, []
        for _ in range(3):
            before = server.cpu_seconds
            await server.complete(self._session, LONG_PROMPT, OUTPUT)
            costs.append(server.cpu_seconds - before)
        self._step_cpu_s = min(costs)

    @property
    def ready(self):
        return [each for each in self.replicas if each.ready_at <= self.world.t]

    async def discover(self, watched, target):
        servers = (each.server for each in self.ready)
        return [Endpoint(Origin("chat", "llm", each.url), f"{each.url}/metrics", target) for each in servers]

    async def wait_for_first_report(self, scraper):
        """The scraper finds the spec at one of its steps, and the world then starts from that time."""
        while not await scraper.poll(1):
            self.clock.step()
        self.world.epoch = self.clock.now()
        self.world.deploy(**LLM)

    async def step(self, scraper, prompt_tokens=None):
        for _ in range(REQUESTS_PER_STEP if prompt_tokens else 0):
            replica = min(self.ready, key=lambda each: each.load)
            replica.requests.append(asyncio.create_task(replica.server.complete(self._session, prompt_tokens, OUTPUT)))
        await asyncio.gather(*(each.work(self._step_cpu_s) for each in self.ready))
        self.world.run(STEP_S, step=STEP_S)
        await self._scrape(scraper)
        await self._resize()

    async def _scrape(self, scraper):
        self.clock.step()
        awaited = {each.server.url: each for each in self.ready}
        while awaited:
            for event in await scraper.poll():
                if replica := awaited.pop(event["source"], None):
                    event["itl_seconds"] = replica.on_stepped_clock(event["itl_seconds"])
                self.world.metric(**{key: event[key] for key in event.keys() - {"type", "app", "deployment"}})

    async def _resize(self):
        target = self.world.target()
        while len(self.replicas) < target:
            self._start_replica(ready_at=self.world.t + STARTUP_S)
        while len(self.replicas) > target:
            await asyncio.gather(*self.replicas.pop().requests)
        self.world.tell("scale.observed", replicas=target, ready=len(self.ready))

    def _start_replica(self, ready_at):
        self.replicas.append(Replica(self._stack.enter_context(LlamaCpp()), ready_at))


async def test_the_count_rises_with_longer_prompts_at_the_same_rate_and_returns_when_the_traffic_stops():
    with ExitStack() as stack:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
            fleet = Fleet(stack, session)
            world = fleet.world
            await fleet.calibrate()
            async with scraping({"scrape": {"interval": STEP_S}}, fleet.discover, fleet.clock, **LLM) as scraper:
                await fleet.wait_for_first_report(scraper)
                while world.t < 120:
                    await fleet.step(scraper, SHORT_PROMPT)
                with_short_prompts = world.target()
                while world.t < 240:
                    await fleet.step(scraper, LONG_PROMPT)
                with_long_prompts = world.target()
                while world.t < 1800 and world.target() > 1:
                    await fleet.step(scraper)
            await asyncio.gather(*(request for replica in fleet.replicas for request in replica.requests))

    decisions = [(each["ts"] - world.epoch, each["detail"]) for each in world.sent()]
    assert with_long_prompts > with_short_prompts >= world.target() == 1, decisions
    last_reports = {each["source"]: each for each in scraper.events if not each.get("gone")}.values()
    assert sum(each["prompt_tokens"] for each in last_reports) > 50 * LONG_PROMPT
