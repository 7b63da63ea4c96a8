"""Whatever comes in is taken or refused. Nothing else is raised, and what is taken can be decided on and stored."""

import gzip
import json
import subprocess
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from setpoint import Refused, Replay
from setpoint_adapters.files.specs import read_specs
from setpoint_schemas import decode_command, decode_event, encode
from support.policies import CUSTOM, policies
from support.world import EPOCH

many = settings(max_examples=settings().max_examples * 3, suppress_health_check=list(HealthCheck))

DEPLOYMENTS = {name: {"policy": policy, "min_replicas": 0, "max_replicas": 9} for name, policy in policies().items()}
MANAGED = {
    "policy": policies()["ray"],
    "max_replicas": 4,
    "control": "replicas",
    "pool": "gpu",
    "roles": {"worker": {"count": 2, "resources": {"gpu": 0.5}}},
    "spot": {"base_on_demand": 1},
    "rollout": {"max_surge": "25%", "partition": 1},
    "config": {"a": {"b": 1}},
    "config_rules": {"input_only": ["a.b"], "requires": {"c": ["a"]}},
    "schedules": [{"cron": "0 8 * * *", "duration": "1h", "timezone": "UTC", "min_replicas": 2}],
}
NODE_TYPES = {"a10": {"resources": {"gpu": 1}, "price": 1.2, "min": 1, "max": 5, "market": "spot"}}
FLEET, POOL = {"app": "chat", "deployment": "fleet"}, {"pool": "gpu"}
SAMPLES = {"source": "edge", "ongoing": 30, "queued": 2, "late": 1, "gauges": {"cache": 1}}
STORY = [
    {"type": "apply", "spec": {**POOL, "max_instances": 9, "max_hourly_cost": 9, "node_types": NODE_TYPES}},
    {"type": "apply", "spec": {"app": "chat", "deployments": {**DEPLOYMENTS, "fleet": MANAGED}}},
    *(
        {"type": "metric", "app": "chat", "deployment": name, "requests": requests, **SAMPLES}
        for requests in (0, 500)
        for name in [*DEPLOYMENTS, "fleet"]
    ),
    {"type": "scale.observed", "app": "chat", "deployment": "predictive", "replicas": 3, "ready": 2},
    {"type": "demand", **POOL, "requester": "jobs", "bundles": [{"resources": {"gpu": 1}, "count": 2}]},
    {"type": "instance.status", **POOL, "cloud_id": "i-1", "node_type": "a10", "status": "running", "busy": False},
    {"type": "launch.failed", **POOL, "request_id": "r", "node_type": "a10", "count": 1, "code": "Quota"},
    {"type": "terminate.failed", **POOL, "cloud_id": "i-1", "code": "Busy", "message": "later"},
    {"type": "replica.status", **FLEET, "replica": "r", "status": "ready", "ordinal": 0, "deletion_cost": 1},
    {"type": "config.observed", **FLEET, "config": {"a": {"b": 2}}, "busy": False},
    {"type": "observe.result", **FLEET, "error": "no"},
    {"type": "command.result", **FLEET, "command": "c", "error": "no"},
    {"type": "inventory", **POOL, "ids": ["i-1"], "page": 0, "pages": 1},
    {"type": "pin", **FLEET, "replicas": 2, "until": EPOCH + 40},
    {"type": "delete", "app": "chat"},
]

edges = st.sampled_from(
    [0, -0.0, 1e-320, 1e-6, 0.25, 1, 20, 1e18, 2**63, "", ".", "0%", "9999%", "a.b", "\ud800", "1e999"]
)
scalars = edges | st.none() | st.booleans() | st.floats() | st.text(max_size=8)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@many
@given(st.lists(st.tuples(st.integers(0, 10_000), edges | values), min_size=1, max_size=3))
def test_a_story_with_some_values_replaced(changes):
    story, replay = json.loads(json.dumps(STORY)), Replay(CUSTOM)
    spots = [spot for event in story for spot in places(event)]
    for index, value in changes:
        holder, key = spots[index % len(spots)]
        holder[key] = deepcopy(value)
    for second, event in enumerate(story):
        with suppress(Refused):
            for command in replay.send({"ts": EPOCH + second, **event}):
                assert decode_command(encode(command)) == command
        if second % 8 == 7:
            replay.restart()
    for owner in ("chat", "gpu"):
        with suppress(Refused):
            json.dumps(replay.status(owner), allow_nan=False)


def spliced(*samples):
    def splice(data, start, length, junk):
        return data[: start % len(data)] + junk + data[start % len(data) + length :]

    junk = st.binary(max_size=4) | st.sampled_from([b"*a", b"&a ", b"!!set ", b"<<: ", b"? ", b"\\ud800", b"\n---\n"])
    return st.builds(splice, st.sampled_from(samples), st.integers(0, 10_000), st.integers(0, 6), junk)


@many
@given(spliced(*(json.dumps({"ts": EPOCH, **event}).encode() for event in STORY)))
def test_damaged_events(data):
    with suppress(Refused):
        event = decode_event(data)
        assert decode_event(encode(event)) == event


@many
@given(
    data=spliced(
        (Path(__file__).parent.parent / "examples/chat.yaml").read_bytes(), json.dumps(STORY[0]["spec"]).encode()
    )
)
def test_damaged_spec_files(tmp_path, data):
    (path := tmp_path / "spec.yaml").write_bytes(data)
    with suppress(Refused):
        for document in read_specs(path):
            assert Replay().send({"type": "apply", "ts": EPOCH, "spec": document.written}) == []


CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from setpoint.cli.main import main
main()
"""


@pytest.mark.parametrize(("command", "cause"), [(["replay"], "limit of 900 KB"), (["validate", "-f"], "limit of 4 MB")])
def test_a_file_that_unpacks_to_more_than_the_memory_allowed_is_refused(tmp_path, command, cause):

    (path := tmp_path / "bomb.gz").write_bytes(gzip.compress(b"x" * 2**22) * 80)
    done = subprocess.run([sys.executable, "-c", CAPPED, *command, path], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert cause in done.stderr
