"""What the dashboard of a large fleet costs the event loop that it shares with a worker. Redis is real."""

import argparse
import asyncio
import gc
import json
import resource
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from urllib.request import urlopen

from setpoint import Replay
from setpoint.web import mount_console
from setpoint.worker.gc_tuning import BACKSTOP
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.settings_loader import load_settings
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_adapters.wiring import open_store
from setpoint_schemas.topics import DEFAULT_PARTITIONS
from support.console import save
from support.servers import Redis

POLL_S = 2  # As the page does.
VIEWERS = 10


def engine_of(apps, each):
    replay, now = Replay(), time.time()
    deployment = {"max_replicas": 50, "policy": {"type": "ray"}}
    names = [f"model-{number}" for number in range(each)]
    for app in (f"app-{number}" for number in range(apps)):
        replay.send({"type": "apply", "ts": now, "spec": {"app": app, "deployments": dict.fromkeys(names, deployment)}})
        for name in names:
            about = {"ts": now, "app": app, "deployment": name}
            replay.send({"type": "scale.observed", "replicas": 3, "ready": 3, **about})
            replay.send({"type": "metric", "source": "edge", "ongoing": 6, **about})
    replay.advance(now)
    return replay._driver.engine


def view(url, seconds):
    """Half of the viewers search the fleet, and half watch a deployment each. Returns how long each answer took."""
    paths = []
    for viewer in range(VIEWERS // 2):
        paths += ["fleet", *(f"{kind}?q=app-{viewer}" for kind in ("attention", "deployments", "pools"))]
        paths += [f"explain/app-{viewer}/model-0", f"trend/app-{viewer}/model-0"]
    waits, end = [], time.monotonic() + seconds
    while (round_began := time.monotonic()) < end:
        for path in paths:
            began = time.monotonic()
            with urlopen(f"{url}/api/{path}") as answer:
                answer.read()
            waits.append(time.monotonic() - began)
        time.sleep(max(0, round_began + POLL_S - time.monotonic()))
    return waits


async def watched(work):
    """The loop's share of a core, and the most CPU time for which a 5 ms timer was kept from running."""
    task, longest = asyncio.ensure_future(work), 0.0
    began, used = time.monotonic(), time.thread_time()
    while not task.done():
        before = time.thread_time()
        await asyncio.sleep(0.005)
        longest = max(longest, time.thread_time() - before)
    return (time.thread_time() - used) / (time.monotonic() - began), longest, task.result()


def cpu_of_status(redis):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run([sys.executable, "-m", "setpoint", "status", "--redis", redis.url], capture_output=True, check=True)
    return used() - before


async def measure(redis, apps, each, seconds):
    async with open_store(load_settings(environ={}, redis=redis.url)) as store:
        engine = engine_of(apps, each)
        await save(store, engine, engine.names(), time.time(), DEFAULT_PARTITIONS)
        gc.freeze()
        gc.set_threshold(*BACKSTOP)
        mount_console(app := health_app(), store, SystemClock())
        async with listening(app, "127.0.0.1:0") as url:
            idle, _, _ = await watched(asyncio.sleep(3))
            share, longest, waits = await watched(asyncio.to_thread(view, url, seconds))
    return {
        "share_of_a_core": round(share - idle, 3),
        "longest_stall_ms": round(longest * 1000, 1),
        "median_answer_ms": round(statistics.median(waits) * 1000, 1),
        "slowest_answer_ms": round(max(waits) * 1000),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    seconds, results = parser.parse_args().seconds, {}
    for apps, each in [(10_000, 1), (100, 100), (10, 1000)]:
        with Redis() as redis, redirect_stdout(sys.stderr):
            result = asyncio.run(measure(redis, apps, each, seconds))
            results[f"{apps}x{each}"] = result | {"status_cpu_s": round(cpu_of_status(redis), 2)}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
