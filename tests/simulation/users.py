"""An operator and gateways, whose events are repeated, delayed and sent to the wrong partition."""

import asyncio
import random
from itertools import count

from msgspec.structs import replace

from setpoint.worker.partition import OPERATOR_REQUESTS
from setpoint_schemas import events
from setpoint_schemas.ports import Outgoing

RAY = {"type": "ray", "target_ongoing_requests": 1, "upscale_delay_s": 1, "downscale_delay_s": 2}
CUSTOM = {"type": "custom", "name": "remembering", "upscale_delay": 0, "downscale_delay": 0, "interval": 4}
DEPLOYMENTS = {
    "chat": {"policy": RAY | {"look_back_period_s": 3}, "min_replicas": 0},
    "embed": {"policy": CUSTOM},
    "rank": {"policy": {"capacity_rps": 1}},
    "batch": {"policy": {"capacity_rps": 1}, "min_replicas": 0},
    "vision": {"control": "replicas", "pool": "gpu", "resources": {"gpu": 1}, "policy": {"capacity_rps": 2}},
}
COMMON = {"initial_replicas": 2, "stale_after": 8}
POOL = {"pool": "gpu", "max_instances": 9, "node_types": {"a10": {"resources": {"gpu": 2}, "price": 1}}}
FINAL_LOAD = 5


def remembering_policy(ctx):
    """Its count depends on its state, so a lost or repeated answer shows."""
    calls = ctx.state.get("calls", 0)
    return 1 + calls % 3, {"calls": calls + 1}


class Users:
    def __init__(self, world):
        self.world, self.quiet = world, False
        self.random = random.Random(f"users {world.plan.seed}")
        self._ids = count()
        self._requests = dict.fromkeys(DEPLOYMENTS, 0)

    async def run(self):
        await self.send(events.Apply, spec=POOL)
        for app in DEPLOYMENTS:
            await self._apply(app)
        while not self.quiet:
            if self.world.faulty:
                await self._operate()
            for app in DEPLOYMENTS if self.world.faulty else ["chat"]:
                load = self.random.choice([0, 0, 2, 8]) if self.world.faulty else FINAL_LOAD
                self._requests[app] += load
                fields = {"source": "gateway", "ongoing": load, "requests": self._requests[app]}
                await self.send(events.Metric, app=app, deployment="llm", **fields)
            await asyncio.sleep(self.random.uniform(1, 3))

    async def send(self, kind, /, **fields):
        world = self.world
        if self.quiet:
            return
        record = world.bus.address(kind(ts=world.clock.now(), id=f"e{next(self._ids)}", **fields))
        # A flush loses the ids by which a repeat is known.
        forgettable = kind in OPERATOR_REQUESTS and "flush" in world.plan.odds
        for _ in range(1 + (not forgettable and world.chance("repeated event", self.random))):
            if world.chance("wrong partition", self.random):
                record = replace(record, key=None, partition=self.random.randrange(2))
            if world.chance("delayed event", self.random):
                world.later(self.random.uniform(0, 5), world.bus.send, [record])
            else:
                await (world.log if kind is events.Metric else world.bus).send([record])

    async def _apply(self, app):
        deployment = DEPLOYMENTS[app] | COMMON | {"max_replicas": self.random.randint(6, 9)}
        await self.send(events.Apply, spec={"app": app, "deployments": {"llm": deployment}})

    async def _operate(self):
        match self.random.randrange(6):
            case 0 | 1:
                await self._apply(self.random.choice(list(DEPLOYMENTS)))
            case 2:
                await self.send(events.Delete, app="batch")
            case 3:
                await self.send(events.Pin, app="rank", deployment="llm", replicas=self.random.choice([None, 3, 7]))
            case 4:
                await self.world.log.send([Outgoing(self.world.bus.topics.events, b"%d" % next(self._ids), b"{oops")])
