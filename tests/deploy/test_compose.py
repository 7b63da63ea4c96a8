"""The compose file, and the alerts and the dashboard that it loads. Its commands run as processes, not containers."""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import get_args

import pytest
from confluent_kafka import Producer
from ruamel.yaml import YAML

from setpoint_schemas.conditions import ConditionType
from support.installation import Installation
from support.pages import page, samples
from support.servers import free_port, program, wait_until
from support.servers.fetch import debian_program

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS, DASHBOARD = DEPLOY / "chart/files/alerts.yaml", DEPLOY / "chart/files/dashboard.json"
ADDED_BY_PROMETHEUS = {"namespace"}

SPECS = """
pool: gpu
max_instances: 2
node_types: {a10: {resources: {gpu: 1}, price: 1, min: 1}}
---
app: chat
deployments:
  llm: {max_replicas: 2, initial_replicas: 1, stale_after: 1h, policy: {type: ray, upscale_delay_s: 0}}
"""


def output(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def promtool(*arguments):
    return output(debian_program("promtool", "promtool", "prometheus"), *arguments)


def alerts():
    return [rule for group in YAML(typ="safe").load(ALERTS)["groups"] for rule in group["rules"]]


def panel_queries():
    return [target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel.get("targets", ())]


@pytest.fixture(scope="module")
def compose():
    command = program("docker-compose"), "-f", DEPLOY / "compose.yaml", "--profile", "scrape", "config"
    return json.loads(output(*command, "--format", "json", SCRAPE=f"chat/llm=http://127.0.0.1:{free_port()}"))


def test_every_port_is_on_loopback_and_every_mounted_file_exists(compose):
    services = compose["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for service in services for mount in service.get("volumes", ()) if mount["type"] == "bind"]
    assert {Path(mount["source"]) for mount in mounts} == {ALERTS, DASHBOARD}


def test_prometheus_accepts_its_config_and_the_alerts(compose, tmp_path):
    (tmp_path / "prometheus.yml").write_text(compose["configs"]["prometheus"]["content"])
    (tmp_path / "alerts.yaml").symlink_to(ALERTS)
    assert f"{len(alerts())} rules found" in promtool("check", "config", tmp_path / "prometheus.yml")


def test_each_alert_fires_when_it_should():
    cases = Path(__file__).with_name("alerts.test.yaml")
    assert "SUCCESS" in promtool("test", "rules", cases)
    assert set(re.findall(r"Setpoint\w+", cases.read_text())) == {rule["alert"] for rule in alerts()}


def test_each_condition_has_an_alert():
    matched = re.findall(r'type=~?"([\w|]+)"', " ".join(rule["expr"] for rule in alerts()))
    assert sorted("|".join(matched).split("|")) == sorted(get_args(ConditionType))


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": "panel", "expr": each["expr"].replace("$__rate_interval", "1m")} for each in panel_queries()]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in promtool("check", "rules", "--lint=none", tmp_path / "rules.json")


@pytest.mark.slow
def test_its_services_export_every_metric_and_label_that_alerts_and_panels_name(
    compose, kafka, redis, prefix, tmp_path
):
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as setpoint:
        addresses = [_start(setpoint, service) for service in compose["services"].values() if "build" in service]
        setpoint.apply(*YAML(typ="safe").load_all(SPECS))
        wait_until(lambda: all(page(address, "/readyz") for address in addresses), "the services to be ready")
        producer = Producer({"bootstrap.servers": kafka.address})
        producer.produce(f"{prefix}.events", b"not JSON")
        overload = {"type": "metric", "app": "chat", "deployment": "llm", "source": "gateway", "ongoing": 99}
        producer.produce(f"{prefix}.events", json.dumps(overload | {"ts": 0}))
        producer.flush(60)
        try:
            wait_until(lambda: not _not_exported(addresses), "every metric", timeout=60)
        except TimeoutError:
            assert _not_exported(addresses) == []


def _start(setpoint, service):
    address = f"127.0.0.1:{free_port()}"
    setpoint.start(*(argument.replace("0.0.0.0:8080", address) for argument in service["command"]))
    return address


def _not_exported(addresses):
    exported = defaultdict(set)
    for sample in (sample for address in addresses for sample in samples(address)):
        exported[sample.name] |= sample.labels.keys() | ADDED_BY_PROMETHEUS
    variables = json.loads(DASHBOARD.read_text())["templating"]["list"]
    texts = [f"{rule['expr']} {rule['annotations']}" for rule in alerts()]
    texts += [f"{query['expr']} {query['legendFormat']}" for query in panel_queries()]
    texts += [variable["query"] for variable in variables if variable["type"] == "query"]
    return [
        (name, sorted(_labels_in(text) - exported[name]))
        for text in texts
        for name in re.findall(r"\bsetpoint_\w+", text)
        if not exported[name] or _labels_in(text) - exported[name]
    ]


def _labels_in(text):
    """Those that it groups by, matches on, lists or shows."""
    found = re.findall(r"by \(([\w, ]+)\)|(\w+)[=!][~=]?\"|, (\w+)\)$|\$labels\.(\w+)|\{\{(\w+)\}\}", text)
    return {label for groups in found for label in re.findall(r"\w+", " ".join(groups))}
