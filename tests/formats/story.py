"""A few minutes that leave as much as they can in the store: every policy, and everything caught half done."""

import asyncio
from collections import Counter
from itertools import count

from setpoint_adapters.simulated import Simulated
from setpoint_schemas import events
from setpoint_schemas.ports.platform import WatchedPool
from support.policies import policies

REPORT_S = 5

CARD = {"resources": {"gpu": 1}, "price": 1.0}
GPU = {
    "pool": "gpu",
    "max_instances": 40,
    "max_hourly_cost": 99.5,
    "idle_timeout": 20,
    "node_types": {
        "a10": CARD | {"template": {"image": "ami-1"}},
        "scarce": CARD | {"price": 0.9},
        "spot": CARD | {"price": 0.4, "market": "spot"},
        "cpu": {"resources": {"cpu": 8}, "price": 0.2},
    },
}
WASTEFUL = {
    "pool": "wasteful",
    "max_instances": 9,
    "consolidate_after": 10,
    "node_types": {"one": CARD, "four": {"resources": {"gpu": 4}, "price": 3.0}},
}

UNSERVED = {"pool": "unserved", "max_instances": 9, "max_concurrent_launches": 1, "node_types": {"one": CARD}}

POLICIES = policies(down_s=20)
POLICIES["custom"] |= {"name": "remembering", "params": {"per_replica": 10}}
POLICIES["hpa"]["metrics"].append({"name": "cache", "target": 0.9})
RAY = {"max_replicas": 20, "initial_replicas": 2, "policy": POLICIES["ray"]}
MANAGED = RAY | {"control": "replicas", "pool": "gpu", "resources": {"gpu": 1}, "version": "v1"}
RULES = {"input_only": ["token"], "immutable": ["region"], "requires": {"limits.rpm": ["region"]}}
ROLES = {"leader": {"resources": {"gpu": 1}}, "worker": {"count": 2, "resources": {"gpu": 1}, "template": {"rank": 1}}}
NIGHTLY = {"cron": "0 2 * * *", "duration": "1h", "timezone": "Europe/Paris", "min_replicas": 3}

DEPLOYMENTS = {name: RAY | {"policy": policy} for name, policy in POLICIES.items()} | {
    "fixed": {"min_replicas": 2, "max_replicas": 2, "initial_replicas": 2, "pool": "gpu", "resources": {"cpu": 3}},
    "pinned": RAY | {"schedules": [NIGHTLY], "overprovision": 1, "fallback_replicas": 4, "workload": {"name": "p"}},
    "shadow": RAY | {"mode": "shadow"},
    "unregistered": RAY | {"policy": {"type": "custom", "name": "missing"}},
    "configured": RAY
    | {"config": {"region": "eu", "token": "t", "limits": {"rpm": 60, "tpm": 9}}, "config_rules": RULES},
    "rolling": MANAGED | {"spot": {"base_on_demand": 1}, "template": {"model": "small"}},
    "reverted": MANAGED | {"rollout": {"rollback_after": 1}},
    "group": {"min_replicas": 1, "max_replicas": 1, "control": "replicas", "pool": "gpu", "roles": ROLES},
    "shrunk": MANAGED | {"pool": "wasteful", "initial_replicas": 4},
    "stranded": MANAGED | {"pool": "unserved"},
    "deleting": MANAGED,
    "deleted": RAY,
}
PAIR = {
    "app": "pair",
    "policy": {"type": "ratio", "numerator": "llm", "denominator": "decode", "min_ratio": 0.5, "max_total": 30},
    "deployments": {"llm": RAY, "decode": RAY},
}


def remembering(ctx):
    """Its state has every type that one may."""
    calls = ctx.state.get("calls", 0) + 1
    kept = {"set": {1, 2}, "frozen": frozenset("a"), (1, "key"): [None, True, 0.5, b"\xff", ("tuple",)]}
    return ctx.ongoing / ctx.params["per_replica"] + calls // 10 % 2, {"calls": calls, **kept}


class Negligent(Simulated):
    def serves(self, watched):
        return watched != WatchedPool("unserved")


class Story:
    def __init__(self, rig):
        self._rig = rig
        self._ids = count()
        self._loads = dict.fromkeys([*DEPLOYMENTS, "pair"], 20) | {"shrunk": 40, "rolling": 40}

    async def report(self):
        requests = Counter()
        while True:
            for app, load in self._loads.items():
                requests[app] += load * REPORT_S
                figures = {"ongoing": load - 1, "queued": 1, "requests": requests[app], "late": requests[app] // 200}
                about = {"app": app, "deployment": "llm", "source": "gateway", "gauges": {"cache": 0.25}}
                await self._rig.bus.publish([events.Metric(ts=self._rig.now(), **about, **figures)])
                await asyncio.sleep(REPORT_S / len(self._loads))

    async def before(self):
        profile = self._rig.cloud.profile
        profile.capacity, profile.bad_versions = {"scarce": 1}, {"bad"}
        for spec in GPU, WASTEFUL, UNSERVED, PAIR:
            await self._send(events.Apply, spec=spec)
        for app in DEPLOYMENTS:
            await self._apply(app)
        await asyncio.sleep(70)

        profile.boot_s, profile.stop_s, profile.config_s = (70, 110), (20, 40), (200, 200)
        self._shift(50, shrunk=10)
        await self._send(events.Delete, app="deleted")
        await self._send(events.Pin, app="pinned", deployment="llm", replicas=7, until=self._rig.now() + 86_400)
        await self._apply("reverted", version="bad")
        await self._demand(cpu=24)
        await asyncio.sleep(110)

        profile.failed_termination = 1
        self._shift(30)
        await self._apply("rolling", version="v2", template={"model": "large"})
        await self._demand(cpu=8)
        await asyncio.sleep(35)
        await self._demand(cpu=0)
        await asyncio.sleep(23)

        spot = next(each for each in self._rig.cloud.instances(self._rig.now()) if each.node_type == "spot")
        spot.interrupt(self._rig.now(), 30)
        self._shift(10, kpa=150)
        await self._send(events.Delete, app="deleting")
        roomier = {"cpu": {"resources": {"cpu": 12}, "price": 0.3}}
        await self._send(events.Apply, spec=GPU | {"node_types": GPU["node_types"] | roomier})
        stranger = {"cloud_id": "i-stranger", "node_type": "one", "status": "running", "busy": True}
        await self._send(events.InstanceStatus, pool="unserved", **stranger)
        await self._send(events.Metric, app="ray", deployment="llm", source="pod-0", kind="replica", ongoing=3)
        await asyncio.sleep(7.3)
        await self._apply("configured", config={"region": "eu", "token": "u", "limits": {"rpm": 90}})

    async def after(self):
        self._rig.cloud.profile.failed_termination = 0
        await asyncio.sleep(25)
        self._shift(80)
        await asyncio.sleep(35)

    def _shift(self, load, **others):
        self._loads |= dict.fromkeys([*POLICIES, "pair", "shadow"], load) | others

    async def _demand(self, cpu):
        bundles = [events.Bundle(resources={"cpu": 8}, count=cpu // 8), events.Bundle(resources={"tpu": 1}, count=1)]
        await self._send(events.Demand, pool="gpu", requester="batch", bundles=bundles)

    async def _apply(self, app, **changes):
        await self._send(events.Apply, spec={"app": app, "deployments": {"llm": DEPLOYMENTS[app] | changes}})

    async def _send(self, kind, /, **fields):
        await self._rig.bus.publish([kind(ts=self._rig.now(), id=f"order-{next(self._ids)}", **fields)])
