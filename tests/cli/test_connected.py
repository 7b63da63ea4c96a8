"""`apply`, `delete`, `pin`, `unpin`, `rollout retry`, `publish` and `record`, with a worker on real servers."""

import gzip
import json
import time
import uuid

import pytest

from support.cli import setpoint
from support.installation import Installation, fetch
from support.rig import POOL, app
from support.servers import free_port


@pytest.fixture(scope="module")
def served(kafka, redis, tmp_path_factory):
    prefix = f"test-{uuid.uuid4().hex[:12]}"
    with Installation(tmp_path_factory.mktemp("site"), kafka=kafka.address, redis=redis.url, prefix=prefix) as site:
        worker = site.serve()
        worker.wait_until(lambda: fetch(worker, "/readyz")[0] == 200)
        yield site


@pytest.fixture
def site(served, monkeypatch):
    for name, value in served.environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def no_worker(kafka, prefix, monkeypatch):
    for name, value in {"KAFKA": kafka.address, "PREFIX": prefix, "PARTITIONS": "1"}.items():
        monkeypatch.setenv(f"SETPOINT_{name}", value)


@pytest.fixture
def closed(monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("SETPOINT_KAFKA", address)
    monkeypatch.setenv("SETPOINT_REDIS", f"127.0.0.1:{free_port()}")
    return address


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, *documents):
        (tmp_path / name).write_text(("\n---\n" if name.endswith("yaml") else "\n").join(map(json.dumps, documents)))
        return name

    write("chat.yaml", app())
    write("typo.yaml", app("embed"), app(max_replica=1))
    write("log.jsonl", metric(1))
    return write


def metric(ts):
    return {"type": "metric", "ts": ts, "app": "chat", "deployment": "llm", "source": "edge", "ongoing": 1}


def said(*arguments):
    result = setpoint(*arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout.splitlines()


def complaint(*arguments):
    result = setpoint(*arguments)
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    return line


def recorded(*options):
    return [json.loads(line) for line in said("record", *options)]


@pytest.mark.usefixtures("site")
def test_specs_are_applied_pools_first_and_deleted_by_name_or_by_file(files):
    file = files("both.yaml", app("shop"), POOL)
    assert said("apply", "-f", file) == ["pool gpu: accepted", "app shop: accepted"]
    assert "did you mean shop?" in complaint("delete", "shpo").replace("`", "")
    assert said("delete", "shop")[0].startswith("app shop: deleted")
    result = setpoint("delete", "-f", file)
    assert (result.exit_code, result.stdout.startswith("pool gpu: deleted")) == (1, True)
    assert "app shop: refused: app: there is no app named shop" in result.stderr


@pytest.mark.usefixtures("site")
def test_a_refusal_that_only_a_worker_can_make_is_passed_on(files):
    said("apply", "-f", files("v1.yaml", app("vision", control="replicas", version="1", template={"image": "a"})))
    changed = files("v2.yaml", app("vision", control="replicas", version="1", template={"image": "b"}), app("audio"))
    result = setpoint("apply", "-f", changed)
    assert (result.exit_code, result.stdout) == (1, "app audio: accepted\n")
    assert result.stderr.startswith("setpoint: app vision: refused: deployments.llm.")
    assert said("rollout", "retry", "vision/llm") == ["vision/llm: trying the version again"]
    assert "refused" in complaint("rollout", "retry", "audio/llm")


@pytest.mark.usefixtures("site")
def test_a_pin_holds_over_the_bounds_until_it_is_lifted(files):
    said("apply", "-f", files("rank.yaml", app("rank", max_replicas=5)))
    assert said("pin", "rank/llm", 12, "--for", "4h")[0].startswith("rank/llm: pinned at 12 until 20")
    assert "did you mean" in complaint("pin", "rank/lmm", 1)
    assert said("unpin", "rank/llm") == ["rank/llm: unpinned"]
    [pin, _] = [each for each in recorded() if each["type"] == "pin"]
    assert pin["until"] - pin["ts"] == pytest.approx(4 * 3600)
    assert [each["replicas"] for each in recorded("--topic", "commands") if each.get("app") == "rank"] == [12, 5]
    assert "rank" in [each.get("owner") for each in recorded("--topic", "rejected")]


@pytest.mark.usefixtures("no_worker")
def test_an_order_that_no_worker_answers_says_so():
    assert "app chat: no worker answered within 0.25s" in complaint("apply", "-f", "chat.yaml", "--timeout", "250ms")


@pytest.mark.usefixtures("no_worker")
def test_a_mistyped_prefix_is_named_and_makes_no_topic(prefix):
    for command in ["record"], ["pin", "chat/llm", 1], ["delete", "chat"]:
        assert f"has no topic {prefix}.events" in complaint(*command)


@pytest.mark.usefixtures("no_worker")
def test_a_log_is_published_as_people_save_it_but_for_its_bad_lines_and_ticks(tmp_path, prefix):
    lines = [json.dumps(metric(1)), "", "{oops", json.dumps({"type": "tick", "ts": 2}), json.dumps(metric("3"))]
    (tmp_path / "log.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    result = setpoint("publish", "log.gz")
    assert (result.exit_code, result.stderr.startswith("setpoint: log.gz: line 3: not valid JSON")) == (1, True)
    assert result.stdout == f"published 2 events to {prefix}.events; left out 1 that only workers write\n"
    assert [each["ts"] for each in recorded()] == [1, 3]
    assert complaint("record", "-o", "nowhere/log.jsonl") == "setpoint: nowhere/log.jsonl: No such file or directory"


@pytest.mark.usefixtures("no_worker")
def test_a_paced_log_moves_to_the_present(files):
    started = time.time()
    said("publish", files("old.jsonl", metric(100), metric(110)), "--speed", 50)
    first, second = recorded()
    assert first["ts"] >= started
    assert second["ts"] - first["ts"] == pytest.approx(0.2, abs=1e-4)
    assert second["at"] >= second["ts"] - 0.01


@pytest.mark.usefixtures("no_worker")
def test_a_recording_is_paced_by_the_brokers_clock_and_its_pins_move_with_it(files):
    pin = {"type": "pin", "ts": 1000, "app": "chat", "deployment": "llm", "replicas": 1, "until": 6000}
    slow_clock, fast_clock = metric(0) | {"at": 1000}, metric(4000) | {"at": 1010}
    said("publish", files("old.jsonl", slow_clock, pin | {"at": 1000}, fast_clock), "--speed", 10)
    _, pin, last = recorded()
    assert pin["until"] - pin["ts"] == pytest.approx(500)
    assert 0.99 <= last["at"] - pin["ts"] < last["ts"] - pin["ts"] - 1


@pytest.mark.usefixtures("no_worker")
def test_a_log_that_is_cut_short_says_how_much_was_published(tmp_path):
    lines = "".join(f"{json.dumps(metric(ts))}\n" for ts in range(2000))
    (tmp_path / "log.gz").write_bytes(gzip.compress(lines.encode())[:-100])
    result = setpoint("publish", "log.gz")
    assert (result.exit_code, "cut short" in result.stderr) == (1, True)
    assert result.stdout.startswith(f"published {len(recorded())} events")


@pytest.mark.parametrize(
    "command",
    ["apply -f chat.yaml", "delete chat", "pin a/b 1", "unpin a/b", "rollout retry a/b", "record", "publish log.jsonl"],
)
def test_an_unreachable_broker_is_named(closed, command):
    assert complaint(*command.split()) == f"setpoint: Kafka at {closed}: connection refused"


BAD_INPUT = {
    "apply -f missing.yaml": "missing.yaml",
    "apply -f typo.yaml": "max_replica",
    "apply -f chat.yaml --timeout soon": "--timeout",
    "apply -f chat.yaml --kafka http://kafka": "expected HOST:PORT",
    "delete": "either names, or -f FILE",
    "delete chat -f chat.yaml": "either names, or -f FILE",
    "pin chat 1": "expected APP/DEPLOYMENT",
    "pin chat/llm/x 1": "DEPLOYMENT",
    "pin chat/llm many": "N: ",
    "pin chat/llm 1.5": "N: ",
    "pin chat/llm 1 --for 0": "--for",
    "unpin /llm": "APP",
    "rollout retry chat": "expected APP/DEPLOYMENT",
    "publish log.jsonl --speed 0": "--speed",
    "publish log.jsonl --speed nan": "--speed",
    "publish missing.jsonl": "missing.jsonl",
    "publish .": "is a directory",
}


@pytest.mark.usefixtures("closed")
@pytest.mark.parametrize("command", BAD_INPUT)
def test_bad_input_is_named_before_anything_connects(command):
    line = complaint(*command.split())
    assert BAD_INPUT[command] in line
    assert "connection refused" not in line


@pytest.mark.usefixtures("closed")
@pytest.mark.parametrize(("options", "words"), [(["--http", "nowhere"], "--http"), (["--policy", "mine"], "--policy")])
def test_serve_refuses_bad_options(tmp_path, options, words):
    done = Installation(tmp_path).attempt("serve", *options)
    assert (done.returncode, done.stderr.startswith(f"setpoint: {words}: expected")) == (1, True)
