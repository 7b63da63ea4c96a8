"""One run: faults of single brokers, rounds of other faults, a flush, and then everything is deleted."""

import asyncio
import os
import secrets
import sys
import time
from contextlib import suppress
from functools import partial
from random import Random

from benchmarks.chaos import convergence
from benchmarks.chaos.broker_faults import BrokerFaults
from benchmarks.chaos.checker import Evidence
from benchmarks.chaos.faults import SESSION_TIMEOUT_S, Faults
from benchmarks.chaos.redis_probe import RedisProbe
from benchmarks.chaos.tenants import Tenants
from benchmarks.chaos.traffic import Traffic
from setpoint.actuators import Actuator
from setpoint.storage.reader import StateReader
from setpoint_adapters.bus import read_to_end
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.simulated import Cloud, FaultProfile, Simulated
from setpoint_adapters.wiring import open_bus, open_store
from setpoint_schemas.ports import Unreachable
from support.installation import Installation
from support.servers import Kafka, KafkaCluster, Redis

PARTITIONS = 6
CONVERGE_WITHIN_S = 240  # After a flush, a pool places no replica for 90 s.
QUICK = {"boot_s": (0.5, 2), "start_s": (0.3, 1), "stop_s": (0.1, 0.5)}
CLOUD_FAULTS = {"shortage": 0.1, "partial_fill": 0.2, "failed_termination": 0.05, "lost_reply": 0.05}


class _Installation(Installation):
    def environment(self, **changed):
        """Workers find the custom policy among the tests, and Setpoint wherever this process did."""
        return super().environment(**changed) | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def run(folder, seed, rounds, cells, *, cluster=False, break_outbox=False):
    """Returns the faults and the evidence. The workers' logs are left in `folder`."""
    key = secrets.token_hex(32)
    with KafkaCluster() if cluster else Kafka() as kafka, Redis(settings={"auto-aof-rewrite-percentage": 0}) as redis:
        shared = {"kafka": kafka.address, "partitions": PARTITIONS, "session_timeout": SESSION_TIMEOUT_S}
        settings = Settings(redis=Secret(redis.url), signing_key=Secret(key), **shared)
        with _Installation(folder, redis=redis.url, signing_key=key, **shared) as installation:
            probe = RedisProbe(redis.url, PARTITIONS)
            faults = Faults(installation, kafka.nodes if cluster else [kafka], redis, probe, break_outbox=break_outbox)
            return faults, asyncio.run(_run(settings, faults, probe, seed, rounds, cells, cluster and kafka))


async def _run(settings, faults, probe, seed, rounds, cells, cluster):
    async with open_bus(settings, wait=True) as bus, open_store(settings) as store, asyncio.TaskGroup() as tasks:
        cloud, traffic = Cloud(seed, FaultProfile(**QUICK, **CLOUD_FAULTS)), Traffic(bus, seed, cells)
        fleet = StateReader(store, PARTITIONS)
        disagreements = partial(convergence.disagreements, traffic, cloud, fleet)
        actuator = Actuator(bus, Simulated(cloud, bus.clock), "simulated")
        background = [tasks.create_task(each) for each in (actuator.run(asyncio.Event()), traffic.report())]
        await traffic.apply()
        await faults.all_working()
        unconverged = await _break_brokers(cluster, bus, fleet, faults, seed) if cluster else []
        await _inject_faults(faults, traffic, seed, rounds)
        vars(cloud.profile).update(dict.fromkeys(CLOUD_FAULTS, 0))
        unconverged += await _until_none(disagreements, "converged", faults)

        await faults.inject(faults.flush)
        traffic.shift([app for app, spec in traffic.apps.items() if "pool" not in spec])
        unconverged += await _until_none(disagreements, "converged", faults)

        for kind, owners in ("apps", traffic.apps), ("pools", traffic.pools):
            await traffic.delete(owners)
            unconverged += await _until_none(partial(convergence.undeleted, owners, fleet), f"{kind} deleted", faults)
        await _until_none(partial(_unpublished, probe), "all published", faults)
        for task in background:
            task.cancel()
        last, events = await probe.copy(), {partition: [] for partition in range(PARTITIONS)}
        async for record in read_to_end(bus.log, bus.topics.events):
            events[record.partition].append(record)
        commands = [record.value async for record in read_to_end(bus.log, bus.topics.commands)]
        left = convergence.left_running(traffic, cloud)
        return Evidence(bus, events, commands, faults.flushes, last, left, unconverged, faults.errors())


async def _break_brokers(cluster, bus, fleet, faults, seed):
    """Break one broker at a time, while a noisy tenant runs beside the quiet ones. Returns what did not converge."""
    tenants = Tenants(bus)
    broker_faults = BrokerFaults(cluster, bus.topics, tenants.quiet)
    await tenants.apply()
    producing = asyncio.create_task(tenants.run())
    unconverged = await _until_none(partial(convergence.undecided, tenants.quiet.values(), fleet), "started", faults)
    await broker_faults.run(Random(f"brokers {seed}"))
    producing.cancel()
    faults.episodes = broker_faults.episodes
    faults.injected.update(each.kind for each in faults.episodes if each.affected)
    await tenants.delete()
    return unconverged + await _until_none(partial(convergence.undeleted, tenants.apps, fleet), "tenants gone", faults)


async def _inject_faults(faults, traffic, seed, rounds):
    """Run the rounds. Only the last of several has a flush, after which a pool shrinks nothing for five minutes."""
    operating = asyncio.create_task(traffic.operate())
    for number in range(1, rounds + 1):
        await faults.run_round((seed, number), flush=1 < number == rounds)
    traffic.changing = False
    await operating


async def _unpublished(probe):
    return [partition for partition, stored in enumerate(await probe.copy()) if stored.outbox]


async def _until_none(check, what, faults):
    """Wait until `check` finds nothing. Returns what it still finds when the time is up."""
    started, found = time.monotonic(), ["Redis did not answer"]
    while found and time.monotonic() < started + CONVERGE_WITHIN_S:
        await asyncio.sleep(0.5)
        faults.check_workers()
        with suppress(Unreachable):
            found = await check()
    print(time.strftime("%X"), f"{'NOT ' if found else ''}{what} after {time.monotonic() - started:.0f} s", flush=True)
    return found
