"""The fleet, and its operator and gateways."""

import asyncio
from collections import Counter
from functools import partial
from itertools import count
from random import Random

from setpoint_adapters.retry import retry_forever
from setpoint_schemas import events
from support.policies import policies

REPORT_S = 0.5
PER_REPLICA = 10  # The traffic that `policies` gives one replica.
EXACT = "ray", "custom"  # These end on just what the load needs. The others add margins, or remember peaks.
POLICIES = policies(down_s=1)
POLICIES["custom"] |= {"interval": 1, "timeout": 10}

NODE_TYPES = {
    "small": {"resources": {"gpu": 1}, "price": 1.0},
    "large": {"resources": {"gpu": 4}, "price": 3.5},
    "spot": {"resources": {"gpu": 2}, "price": 0.8, "market": "spot"},
}


class Traffic:
    """The specs and the load. Each cell has a pool and nine apps: one for each policy, and three pooled or managed."""

    def __init__(self, bus, seed, cells):
        self.pools = [f"gpu-{cell}" for cell in range(cells)]
        self.apps = {f"{kind}-{cell}": spec for cell, pool in enumerate(self.pools) for kind, spec in _cell(pool)}
        self.needs = dict.fromkeys(self.apps, 2)
        self.pins = {}
        self.changing = True
        self._bus = bus
        self._random = Random(f"traffic {seed}")
        self._ids = count()

    def target(self, app):
        """The target that an app must reach. None for a policy that adds a margin of its own."""
        exact = self.apps[app]["policy"].get("type") in EXACT
        return self.pins.get(app, self.needs[app] if exact else None)

    async def apply(self):
        for pool in self.pools:
            limits = {"max_instances": 60, "idle_timeout": 2, "backoff": 1}
            await self._request(events.Apply, spec={"pool": pool, "node_types": NODE_TYPES, **limits})
        for app in self.apps:
            await self._apply(app)

    async def delete(self, owners):
        for owner in owners:
            await self._request(events.Delete, **{"app" if owner in self.apps else "pool": owner})

    def shift(self, apps):
        for app in apps:
            self.needs[app] = self._random.choice([need for need in range(1, 7) if need != self.needs[app]])

    async def report(self):
        requests = Counter()
        while True:
            self.shift([app for app in self.apps if self.changing and self._random.random() < 0.2])
            metrics, now = [], self._bus.clock.now()
            for app, need in self.needs.items():
                requests[app] += need * PER_REPLICA * REPORT_S
                figures = {"ongoing": need * PER_REPLICA, "requests": requests[app]}
                metrics.append(events.Metric(ts=now, app=app, deployment="llm", source="gateway", **figures))
            await self._send(metrics)
            await asyncio.sleep(REPORT_S)

    async def operate(self):
        """Send edits, rollouts and pins, until the faults are over."""
        while self.changing:
            app = self._random.choice(list(self.apps))
            if self._random.random() < 0.3:
                replicas = None if app in self.pins else self._random.randint(1, 6)
                self.pins = {name: pin for name, pin in (self.pins | {app: replicas}).items() if pin}
                await self._request(events.Pin, app=app, deployment="llm", replicas=replicas)
            else:
                spec = self.apps[app]
                spec["max_replicas"] += 1
                if "version" in spec:
                    spec["version"] = f"v{spec['max_replicas']}"
                await self._apply(app)
            await asyncio.sleep(self._random.uniform(0.2, 1))

    async def _apply(self, app):
        await self._request(events.Apply, spec={"app": app, "deployments": {"llm": self.apps[app]}})

    async def _request(self, kind, **fields):
        await self._send([kind(ts=self._bus.clock.now(), id=f"request-{next(self._ids)}", **fields)])

    async def _send(self, batch):
        await retry_forever(partial(self._bus.publish, batch), self._bus.clock)


def _cell(pool):
    common = {"max_replicas": 8, "initial_replicas": 2, "stale_after": 10, "policy": POLICIES["ray"]}
    managed = {"control": "replicas", "version": "v1", "rollout": {"max_surge": 3, "rollback_after": None}}
    pooled = {"pool": pool, "resources": {"gpu": 1}}
    kinds = {name: {"policy": policy} for name, policy in POLICIES.items()}
    kinds |= {"pooled": pooled, "managed": managed, "placed": managed | pooled | {"spot": {"base_on_demand": 1}}}
    return [(kind, common | spec) for kind, spec in kinds.items()]
