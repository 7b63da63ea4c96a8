"""`setpoint serve` as a process, on real Kafka and Redis."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from setpoint.storage.formats import CHECKPOINT
from support.installation import Installation, fetch
from support.rig import app, home
from support.servers import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def site(kafka, redis, prefix, tmp_path):
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as site:
        yield site


def wait_for_target(worker, target):
    def reached():
        return [each.value for each in samples(worker) if each.name == "setpoint_deployment_target"] == [target]

    worker.wait_until(reached)


def samples(worker):
    families = text_string_to_metric_families(fetch(worker, "/metrics")[1])
    return [sample for family in families for sample in family.samples if sample.name.startswith("setpoint_")]


def total(worker, name, **labels):
    return sum(each.value for each in samples(worker) if each.name == name and labels.items() <= each.labels.items())


def metrics_of_a_peak(folder):
    """Requests of a second each, at a rate that rises to 40 and falls again. The peak is in the sixth line."""
    rates = [5, 10, 20, 30, 40, 40, 30, 30, 20, 20, 15, 15, 10, 10, 5]
    arrivals = [10 * step + index / rate for step, rate in enumerate(rates) for index in range(10 * rate)]
    (folder / "trace.csv").write_text("TIMESTAMP\n" + "".join(f"{1000 + each}\n" for each in arrivals))
    script = [sys.executable, EXAMPLES / "trace_to_metrics.py", folder / "trace.csv", "--speedup", "10"]
    return subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines(keepends=True)


def test_commands_follow_traffic_through_a_kill_and_replay_from_the_recording(site):
    first = site.serve()
    site.run("apply", "-f", EXAMPLES / "trace.yaml", "--timeout", "2m")
    lines = metrics_of_a_peak(site.folder)
    site.run("publish", "-", "--speed", 4, stdin="".join(lines[:6]))
    wait_for_target(first, 8)

    read = total(first, "setpoint_events_total")
    (site.folder / "fall.jsonl").write_text("".join(lines[6:]))
    site.start("publish", "fall.jsonl", "--speed", 2)
    first.wait_until(lambda: total(first, "setpoint_events_total") > read + 4)
    first.kill()
    second = site.serve()
    wait_for_target(second, 1)
    assert second.stop() == 0

    published = site.run("record", "--topic", "commands").splitlines()
    site.run("record", "-o", "run.jsonl.gz")
    assert list(dict.fromkeys(published)) == site.run("replay", "run.jsonl.gz").splitlines()
    targets = [json.loads(line)["replicas"] for line in dict.fromkeys(published)]
    peak = targets.index(8)
    assert targets == sorted(targets[:peak]) + sorted(targets[peak:], reverse=True)


def test_probes_metrics_and_a_clean_stop(site, redis, prefix):
    worker = site.serve()
    worker.wait_until(lambda: fetch(worker, "/readyz") == (200, "ok\n"))
    assert fetch(worker, "/healthz") == (200, "ok\n")
    llm = {"ts": 1, "app": "chat", "deployment": "llm"}

    def publish_strangers(names, *more):
        events = [llm | {"type": "metric", "app": name, "source": name, "ongoing": 1} for name in names]
        events += [llm | {"type": "metric", "source": name, "ongoing": 1} for name in names]
        events += [llm | {"type": "pin", "app": name, "replicas": 1} for name in names]
        site.run("publish", "-", stdin="\n".join(map(json.dumps, [*more, *events])))

    def series():
        return {(each.name, *sorted(each.labels.items())) for each in samples(worker)}

    publish_strangers(["first"], {"type": "apply", "ts": 1, "spec": app()})
    wait_for_target(worker, 1)
    worker.wait_until(lambda: total(worker, "setpoint_rejections_total") and total(worker, "setpoint_deployment_load"))
    worker.wait_until(lambda: total(worker, "setpoint_events_dropped_total", cause="unknown"))
    before = series()
    publish_strangers([f"stranger{number}" for number in range(40)])
    worker.wait_until(lambda: total(worker, "setpoint_rejections_total", cause="refused") == 41)
    wait_for_target(worker, 41)
    assert {name for name, *_ in series() - before} <= {"setpoint_consumer_lag", "setpoint_conditions"}
    assert "stranger" not in fetch(worker, "/metrics")[1]
    assert sorted(each.labels["partition"] for each in samples(worker) if "lag" in each.name) == ["0", "1", "2"]
    assert total(worker, "setpoint_tick_lateness_seconds_count") >= 2
    assert total(worker, "setpoint_commands_total", type="scale", reason="load") >= 2

    assert worker.stop() == 0
    assert [json.loads(line)["event"] for line in worker.output.splitlines()][-1] == "stopped"
    with Redis.from_url(redis.url) as client:
        checkpoint = CHECKPOINT.decode(client.hget(f"{prefix}:{{{home('chat')}}}:head", "checkpoint"))
    assert checkpoint.resume.offset == checkpoint.processed > 40


def test_it_names_the_servers_that_it_waits_for_and_still_stops(tmp_path):
    kafka, redis = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with Installation(tmp_path, kafka=kafka, redis=f"redis://:hunter2@{redis}") as site:
        worker = site.serve()
        worker.wait_for_output(f"Kafka at {kafka}: connection refused")
        worker.wait_for_output(f"Redis at {redis}")
        assert fetch(worker, "/readyz") == (503, f"waiting for Kafka at {kafka} and Redis at {redis}\n")
        assert fetch(worker, "/healthz")[0] == 200
        assert worker.stop() == 0
    assert "Traceback" not in worker.output
    assert "hunter2" not in worker.output


@pytest.mark.slow
def test_a_worker_runs_on_a_redis_cluster_and_recovers_from_its_flush(kafka, redis_cluster, prefix, tmp_path):
    with Installation(
        tmp_path, kafka=kafka.address, redis=redis_cluster.url, redis_cluster=True, prefix=prefix
    ) as site:
        worker = site.serve()
        (tmp_path / "chat.json").write_text(json.dumps(app()))
        site.run("apply", "-f", "chat.json", "--timeout", "2m")
        site.run("pin", "chat/llm", 4)
        holders = 0
        for port in redis_cluster.ports:
            with Redis("127.0.0.1", port) as node:
                keys = node.keys(f"{prefix}:*")
                holders += bool(keys)
                for key in keys:
                    node.delete(key)
        assert holders > 1
        worker.wait_until(lambda: total(worker, "setpoint_recoveries_total") and fetch(worker, "/readyz")[0] == 200)
        worker.wait_until(lambda: site.attempt("status", "chat").returncode == 0)  # Each partition recovers alone.
        assert worker.stop() == 0
        assert json.loads(site.run("status", "chat", "--json"))["deployments"]["llm"]["goal"]["target"] == 4
