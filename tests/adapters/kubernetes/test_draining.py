"""Which Pods cut their requests off when they are deleted."""

import sys
from pathlib import Path

import msgspec
import pytest
from ruamel.yaml import YAML

from setpoint_adapters.kubernetes.draining import drain_warning
from setpoint_adapters.kubernetes.objects import Pod
from support.metric_formats import Site, Vllm
from support.servers import Process, wait_until

EXAMPLE = YAML(typ="safe").load(Path(__file__).parents[3] / "deploy/examples/vllm.yaml")["spec"]["template"]


def warning(hook=None, annotations=None, **container):
    container = {"name": "llm", "image": "vllm/vllm-openai:v0.18.0", "lifecycle": {"preStop": hook}, **container}
    spec = {"containers": [{"name": "proxy", "image": "envoy"}, container], "terminationGracePeriodSeconds": 120}
    return drain_warning(msgspec.convert({"metadata": {"annotations": annotations or {}}, "spec": spec}, Pod))


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({}, "container llm has no --shutdown-timeout and no preStop hook"),
        ({"image": "ours", "command": ["sh", "-c", "exec vllm serve m"]}, "no preStop hook"),
        ({"args": ["--shutdown-timeout=0"]}, "no preStop hook"),
        ({"hook": {"sleep": {"seconds": 5}}}, "only sleeps for 5s"),
        ({"hook": {"exec": {"command": ["/bin/sh", "-c", "sleep 15"]}}}, "only sleeps for 15s"),
        ({"hook": {"exec": {"command": ["/bin/sleep", "15"]}}, "args": ["--shutdown-timeout", "110"]}, "up to 125s"),
    ],
)
def test_a_pod_that_would_abort_its_requests_is_warned_of(pod, expected):
    assert expected in warning(**pod)


@pytest.mark.parametrize(
    "pod",
    [
        {"args": ["--shutdown-timeout", "100"]},
        {"args": ["--shutdown-timeout=$(DRAIN)"]},
        {"hook": {"sleep": {"seconds": 90}}},
        {"hook": {"httpGet": {"path": "/drain", "port": 8000}}},
        {"annotations": {"setpoint/drains": "true"}},
        {"image": "nginx"},
    ],
)
def test_a_pod_that_may_drain_is_not(pod):
    assert warning(**pod) is None


def test_the_hook_of_the_example_waits_for_the_last_request(tmp_path):
    assert drain_warning(msgspec.convert(EXAMPLE, Pod)) is None
    vllm, script = Vllm(), EXAMPLE["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][-1]
    loads = iter([(10, 0), (0, 1), (0, 0)])

    def page(_):
        for gauge, value in zip((vllm.running, vllm.waiting), next(loads), strict=True):
            gauge.set(value)
        return vllm.page()

    with Site(page) as site:
        script = script.replace(":8000", f":{site.port}").replace("time.sleep", "int")
        with Process([sys.executable, "-c", script], tmp_path / "hook.log") as hook:
            wait_until(lambda: not hook.running, "the hook to end")
            assert (hook.stop(), next(loads, None)) == (0, None)
