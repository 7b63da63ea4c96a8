"""A released worker fills real Kafka and Redis and is killed. Today's worker carries on from what it left."""

import asyncio
import json
import re
import sys
import time

import pytest

from setpoint_adapters.bus import read_to_end
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_log
from support.installation import Installation, fetch
from support.releases import RELEASES, unpack
from support.rig import POOL, app
from support.servers import Process, free_port

# The command line, after it has said which files its three packages came from.
LAUNCHER = """
import setpoint, setpoint_adapters, setpoint_schemas
for package in setpoint, setpoint_adapters, setpoint_schemas:
    print("loaded", package.__file__, flush=True)
from setpoint.cli.main import main
main()
"""
APPS = {
    "counted": app("counted", initial_replicas=1),
    "managed": app("managed", initial_replicas=1, control="replicas", pool="gpu", resources={"gpu": 1}),
    "pinned": app("pinned", initial_replicas=1),
}


@pytest.fixture
def site(kafka, redis, prefix, tmp_path):
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as site:
        yield site


def start_released(site, pythonpath, *arguments):
    environment = site.environment() | {"PYTHONPATH": pythonpath}
    log = site.folder / f"released-{arguments[0]}.log"
    return site.enter_context(Process([sys.executable, "-c", LAUNCHER, *arguments], log, environment))


def api(worker, path):
    status, text = fetch(worker, f"/api/{path}")
    return json.loads(text) if status == 200 else None


def deployments(worker):
    statuses = {name: api(worker, f"status/{name}") for name in APPS}
    return {name: status["deployments"]["llm"] for name, status in statuses.items() if status}


def carry(site, worker, load, until):
    """Reports this load for every app, each half second, until the condition holds."""
    metric = {"type": "metric", "deployment": "llm", "source": "gateway", "ongoing": load}

    def reported():
        site.send(*(metric | {"app": name} for name in APPS))
        time.sleep(0.5)
        return until()

    worker.wait_until(reported)


def runs(worker, **counts):
    found = {name: (each["goal"]["target"], each["fact"]["ready"]) for name, each in deployments(worker).items()}
    return found == {name: (count, count) for name, count in counts.items()}


def commands(site):
    """Returns the commands by id. An outbox that was published twice repeats some, which is allowed."""

    async def read():
        async with open_log(Settings(kafka=site.settings["kafka"])) as log:
            return [json.loads(each.value) async for each in read_to_end(log, f"{site.settings['prefix']}.commands")]

    return {command["id"]: command for command in asyncio.run(read())}


def history(worker):
    instances = {each["cloud_id"]: each["state"] for each in api(worker, "status/gpu")["instances"]}
    found = deployments(worker)
    replicas = {each["replica"]: each["since"] for each in found["managed"]["fleet"]["replicas"]}
    return instances, replicas, {name: each["decisions"] for name, each in found.items()}


@pytest.mark.parametrize("release", RELEASES)
def test_todays_worker_carries_on_from_a_released_one_that_was_killed(site, release):
    source = site.folder / release
    pythonpath = unpack(release, source)
    old = start_released(site, pythonpath, "serve", "--http", f"127.0.0.1:{free_port()}")
    start_released(site, pythonpath, "actuate", "simulated", "--boot", "0.2s", "--start", "0.2s")
    site.apply(POOL, *APPS.values())
    site.send({"type": "pin", "app": "pinned", "deployment": "llm", "replicas": 7})
    carry(site, old, 3, until=lambda: runs(old, counted=3, managed=3, pinned=7))
    loaded = re.findall(r"^loaded (.*)", old.output, re.MULTILINE)
    assert [path.startswith(str(source)) for path in loaded] == [True] * 3, "the released code did not run"
    old.wait_until(lambda: set(history(old)[0].values()) == {"running"})
    sent, remembered, chart = commands(site), history(old), api(old, "trend/counted/llm")
    assert {"scale", "replica.start", "instance.launch"} <= {each["type"] for each in sent.values()}
    assert chart["ts"]

    old.kill()
    killed_at, new = time.time(), site.serve()

    def has_decided_on_new_metrics():
        return all((each["inputs"]["heard_at"] or 0) > killed_at + 6 for each in deployments(new).values())

    carry(site, new, 3, until=has_decided_on_new_metrics)
    assert commands(site) == sent
    assert history(new) == remembered
    assert api(new, "trend/counted/llm")["ts"][: len(chart["ts"])] == chart["ts"]

    carry(site, new, 4, until=lambda: runs(new, counted=4, managed=4, pinned=7))
    later = [each for each in commands(site).values() if each["id"] not in sent]
    assert {(each["app"], each["previous"], each["replicas"]) for each in later if each["type"] == "scale"} == {
        ("counted", 3, 4),
        ("managed", 3, 4),
    }
    assert not {"replica.stop", "instance.drain", "instance.terminate"} & {each["type"] for each in later}
    assert [each["type"] for each in deployments(new)["pinned"]["conditions"]] == ["Pinned"]
    assert "recovering from the specs topic" not in new.output
    assert not re.search(r'"level": ?"error"', new.output)
