"""A quiet app on each partition, whose commands show that the partition works, and a noisy tenant beside them."""

import asyncio
import time
from contextlib import suppress
from itertools import count

from setpoint_adapters.retry import retry_forever
from setpoint_schemas import encode, events
from setpoint_schemas.ports import Outgoing, Unreachable
from setpoint_schemas.topics import partition_of
from support.policies import policies

FOLLOW = policies(down_s=0)["ray"] | {"target_ongoing_requests": 1}
SLOW_DEPLOYMENTS = [f"slow{number}" for number in range(40)]
NAMES_PER_S, MALFORMED_PER_S = 200, 50


def slow(ctx):
    time.sleep(2)
    return 1, None


class Tenants:
    """A quiet app's load changes twice a second, so each of its decisions, one a second, sends a command."""

    def __init__(self, bus):
        self._bus = bus
        self.quiet = {partition: self._name_on(partition) for partition in range(bus.partitions)}

    async def apply(self):
        specs = [(app, {"llm": {"max_replicas": 20, "policy": FOLLOW}}) for app in self.quiet.values()]
        huge = {"control": "replicas", "min_replicas": 100, "max_replicas": 100, "template": {"x": "y" * 30_000}}
        waiting = {"max_replicas": 2, "policy": {"type": "custom", "name": "slow", "timeout": 10}}
        noisy = {"flooded": {"max_replicas": 2, "policy": FOLLOW}, "huge": huge}
        specs.append(("noisy", noisy | dict.fromkeys(SLOW_DEPLOYMENTS, waiting)))
        await self._request([events.Apply(ts=time.time(), spec={"app": app, "deployments": own}) for app, own in specs])

    async def delete(self):
        await self._request([events.Delete(ts=time.time(), app=app) for app in self.apps])

    @property
    def apps(self):
        return [*self.quiet.values(), "noisy"]

    async def run(self):
        """Each producer has a task of its own, and loses what it cannot send, so none waits for another's partition."""
        producers = [self._repeat(0.5, self._load, app) for app in self.quiet.values()]
        await asyncio.gather(*producers, self._repeat(1, self._noise, "noisy"))

    def _name_on(self, partition):
        names = (f"quiet-{number}" for number in count())
        return next(name for name in names if partition_of(name, self._bus.partitions) == partition)

    def _load(self, app, step):
        return [self._bus.address(_metric(app, "llm", "gateway", 1 + step % 19))]

    def _noise(self, app, step):
        """Invented source names, bad records, work for a slow policy, and a misplaced record on each partition."""
        bus = self._bus
        metrics = [_metric(app, "flooded", f"job-{step}-{number}", 0) for number in range(NAMES_PER_S)]
        metrics += [_metric(app, name, "gateway", 1) for name in SLOW_DEPLOYMENTS]
        records = [*map(bus.address, metrics), *[Outgoing(bus.topics.events, app.encode(), b"{")] * MALFORMED_PER_S]
        misplaced = encode(_metric(app, "flooded", "lost", 1))
        return records + [Outgoing(bus.topics.events, None, misplaced, partition=each) for each in self.quiet]

    async def _repeat(self, period_s, records_of, app):
        for step in count():
            with suppress(Unreachable):
                await self._bus.log.send(records_of(app, step))
            await asyncio.sleep(period_s)

    async def _request(self, requests):
        await retry_forever(lambda: self._bus.publish(requests), self._bus.clock)


def _metric(app, deployment, source, ongoing):
    return events.Metric(ts=time.time(), app=app, deployment=deployment, source=source, ongoing=ongoing)
