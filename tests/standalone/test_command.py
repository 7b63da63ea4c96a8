"""`setpoint run` as a process, and the other commands against its folder."""

import json
import resource
import time
from functools import partial

import pytest

from setpoint_adapters.sqlite import FILE_NAME
from support.cli import setpoint
from support.installation import Installation, fetch
from support.servers import wait_until

POLICY = {"type": "hpa", "metrics": [{"name": "load", "target": 10}]}


def chat(max_replicas=20):
    return {"app": "chat", "deployments": {"llm": {"max_replicas": max_replicas, "policy": POLICY}}}


def output(*arguments):
    done = setpoint(*arguments)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def llm(process):
    status, text = fetch(process, "/api/status/chat")
    return json.loads(text)["deployments"]["llm"] if status == 200 else {"goal": {}, "fact": {}}


def report_until(process, load, replicas):
    def scaled():
        metric = {"app": "chat", "deployment": "llm", "source": "edge", "ongoing": load}
        assert fetch(process, "/api/events", json.dumps(metric))[0] == 202
        time.sleep(0.2)
        return llm(process)["fact"].get("replicas") == replicas

    wait_until(scaled, f"{replicas} replicas")


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chat.json").write_text(json.dumps(chat()))
    with Installation(tmp_path) as installation:
        yield installation


@pytest.fixture
def start(installation):
    return partial(installation.start, "run", "-f", "chat.json", "--platform", "simulated", "--http", "127.0.0.1:0")


def test_it_scales_survives_a_kill_and_answers_the_other_commands(start, tmp_path):
    process = start()
    report_until(process, load=40, replicas=4)
    second = start()
    wait_until(lambda: not second.running, "the second process to exit")
    assert "already using .setpoint" in second.output

    assert "pinned at 7" in output("pin", "chat/llm", 7)
    process.kill()
    assert json.loads(output("status", "chat", "--json"))["deployments"]["llm"]["goal"]["target"] == 7
    assert "nothing is running" in setpoint("doctor").stdout
    (tmp_path / "chat.json").write_text("app: [")  # A broken file does not keep a restart from scaling.
    process = start()
    process.wait_for_output("a spec was not applied")
    report_until(process, load=40, replicas=7)

    (tmp_path / "chat.json").write_text(json.dumps(chat(max_replicas=30)))
    wait_until(lambda: llm(process)["goal"]["max_replicas"] == 30, "the changed file")
    assert "no change" in output("plan", "-f", "chat.json")
    assert "pinned" in output("explain", "chat/llm").lower()
    assert "is running" in output("doctor")
    assert output("apply", "-f", "chat.json") == "app chat: accepted\n"
    assert process.stop() == 0

    output("record", "-o", "events.jsonl")
    sent = {each["id"]: each for each in map(json.loads, output("record", "--topic", "commands").splitlines())}
    assert list(map(json.loads, output("replay", "events.jsonl").splitlines())) == list(sent.values())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_on_a_full_disk_it_says_what_to_do_and_carries_on_when_there_is_room(start):
    process = start()
    report_until(process, load=20, replicas=2)
    _, hard = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, hard))  # Its log is shorter, and the journal longer.
    wait_until(lambda: "free some space or enlarge the volume" in fetch(process, "/readyz")[1], "the probe to fail")
    assert fetch(process, "/healthz")[0] == 200
    assert fetch(process, "/api/events", '{"app": "chat", "deployment": "llm", "source": "edge"}')[0] == 503
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    wait_until(lambda: fetch(process, "/readyz")[0] == 200, "the probe to pass")
    assert "pinned at 5" in output("pin", "chat/llm", 5)
    report_until(process, load=20, replicas=5)


RUN = "run", "--platform", "simulated"
REFUSED = {
    "a bad spec at the first start": ([*RUN, "-f", "bad.yaml"], "bad.yaml"),
    "a pipe": ([*RUN, "-f", "-"], "a pipe cannot be watched"),
    "Kafka": ([*RUN, "--kafka", "127.0.0.1:9"], "uses neither"),
    "another platform's flag": ([*RUN, "--namespace", "prod"], "need --platform kubernetes"),
    "both kinds of state": (["status", "--state", "x", "--redis", "127.0.0.1:9"], "one or the other"),
    "an empty folder name": (["status", "--state", ""], "state"),
    "a mistyped folder": (["status", "--state", "typo"], "there is no state in typo"),
    "a worker on a folder": (["serve", "--state", "x"], "works on Kafka and Redis"),
    "an actuator on a folder": (["actuate", "simulated", "--state", "x"], "works on Kafka and Redis"),
}


@pytest.mark.parametrize(("arguments", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_mistake_is_named_and_leaves_no_state(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.yaml").write_text("app: chat\ndeployments: {llm: {max_replicas: many}}")
    done = setpoint(*arguments)
    assert (done.exit_code, cause in done.stderr) == (1, True), done.stderr
    assert list(tmp_path.rglob(FILE_NAME)) == []
