"""A fleet with one of each kind of trouble, stored as a worker would store it, and Chromium to look at it."""

import shutil
from contextlib import asynccontextmanager
from itertools import count

from playwright.async_api import async_playwright

from setpoint.console.queries import StatusQueries
from setpoint.storage.formats import Heartbeat, Position
from setpoint.web import mount_console
from setpoint.worker.checkpointer import Checkpointer
from setpoint.worker.incidents import IncidentCounter
from setpoint_adapters.memory import MemoryStore
from setpoint_adapters.simulated import Cloud, FaultProfile
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_schemas.ports import Lease
from setpoint_schemas.topics import partition_of
from support.lockstep import Lockstep
from support.replicas import following
from support.servers import Unavailable
from support.world import EPOCH

OFFLINE = ["--disable-quic", "--no-pings", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Site(Lockstep):
    """Each look at its monotonic clock is a minute later, so that nothing stays cached."""

    def __init__(self):
        super().__init__(Cloud(1, FaultProfile(boot_s=(5, 10), start_s=(2, 4))))
        self.store = MemoryStore()
        self.loads = {}
        self.incidents = IncidentCounter()
        self.clock = _Clock(self)
        self.queries = StatusQueries(self.store, self.clock)

    def deploy(self, name, load=None, watched=True, **spec):
        app, deployment = name.split("/")
        spec = {"app": app, "deployments": {deployment: {"max_replicas": 20, "policy": following(), **spec}}}
        self.apply(spec) if watched else self.send("apply", spec=spec)
        if load is not None:
            self.loads[name] = load

    def live(self, seconds):
        self.run(seconds, self._report_loads, step=5)
        self._keep(self.replay.advance(self.now))

    async def save(self, owners=True):
        engine = self.replay._driver.engine
        await save(self.store, engine, engine.names() if owners else (), self.now, incidents=self.incidents)

    def served(self, token=None):
        return serving(self.store, self.clock, token)

    def _report_loads(self):
        for name, load in self.loads.items():
            app, deployment = name.split("/")
            fields = load(self.now - EPOCH) if callable(load) else {"ongoing": load}
            self.send("metric", app=app, deployment=deployment, source="edge", **fields)


class _Clock:
    monotonic = count(0, 60).__next__

    def __init__(self, site):
        self.now = lambda: site.now


class SharedServer:
    """One server for many tests. It stands in for the store and the clock of whichever `site` it is given."""

    site = None

    def __getattr__(self, name):
        return getattr(self.site.clock if name in ("now", "monotonic") else self.site.store, name)


def llm_metrics(rps, ttft_s=0.8, tpot_s=0.04, late_share=0.0):
    """A load for `Site.deploy`: the counters of LLM servers with steady traffic, at any time."""

    def at(seconds):
        requests = rps * seconds
        return {
            **dict.fromkeys(("requests", "started", "finished"), requests),
            "ongoing": rps * (ttft_s + 200 * tpot_s),
            "queued": 0,
            "prompt_tokens": 1000 * requests,
            "output_tokens": 201 * requests,
            "ttft_seconds": ttft_s * requests,
            "itl_seconds": 200 * tpot_s * requests,
            "late": late_share * requests,
            "slow": 0,
        }

    return at


@asynccontextmanager
async def serving(store, clock, token=None):
    app = health_app()
    mount_console(app, store, clock, token)
    async with listening(app, "127.0.0.1:0") as url:
        yield url


async def save(store, engine, owners, now, partitions=1, incidents=None):
    incidents = incidents or IncidentCounter()
    for partition in range(partitions):
        stored = await store.acquire(lease := Lease(partition, "token"))
        checkpointer = Checkpointer(engine, stored.number, set(stored.snapshots), incidents)
        checkpointer.queue({owner for owner in owners if partition_of(owner, partitions) == partition})
        heartbeat = Heartbeat(partitions, now, engine.next_due(), incidents.as_of(now))
        await store.commit(lease, checkpointer.commit(Position(0, engine.clock), [], heartbeat))


async def troubled_site():
    site = Site()
    site.cloud.profile.capacity = {"h100": 0, "h200": 0}
    site.cloud.profile.bad_versions = {"v2"}
    types = {name: {"resources": {"gpu": 1}, "price": price} for name, price in {"h100": 4, "h200": 5}.items()}
    site.apply({"pool": "big", "max_instances": 9, "node_types": types})
    site.apply({"pool": "gpu", "max_instances": 9, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1.25}}})
    managed = {"control": "replicas", "version": "v1", "resources": {"gpu": 1}}
    site.deploy("calm/api", load=3, pool="gpu", **managed)
    site.deploy("stale/api", load=4)
    site.deploy("full/api", load=30, max_replicas=8)
    site.deploy("homeless/api", load=2, pool="big", **managed)
    site.deploy("unheard/api", load=5, watched=False)
    site.deploy("broken/api", load=3, **managed)
    site.deploy("shadow/api", load=7, mode="shadow", watched=False)
    site.live(60)
    del site.loads["stale/api"]
    site.deploy("broken/api", **managed | {"version": "v2"})
    site.live(240)
    site.send("scale.observed", app="shadow", deployment="api", replicas=12, ready=12)
    site.live(5)
    await site.save()
    return site


@asynccontextmanager
async def chromium():
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        raise Unavailable("chromium is not on PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"]) as browser,
    ):
        yield browser
