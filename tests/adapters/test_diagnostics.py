"""`setpoint doctor` on real servers. Each remedy is carried out as printed."""

import json
import re

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic
from redis import Redis as RedisClient

from setpoint_adapters.diagnostics import check_installation
from setpoint_adapters.settings_loader import load_settings
from setpoint_adapters.wiring import open_bus
from setpoint_schemas.topics import Topics
from support.installation import Installation
from support.servers import Redis, free_port


@pytest.fixture
def settings(kafka, redis, prefix):
    servers = {"kafka": kafka.address, "redis": redis.url, "prefix": prefix, "partitions": 2}
    return lambda **changed: load_settings(**servers | changed)


@pytest.fixture
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})


def finish(futures):
    for future in futures.values():
        future.result(60)


async def faults(settings, subject):
    findings = await check_installation(settings)
    return [each for each in findings if each.level != "ok" and each.subject.startswith(subject)]


async def eventually(settings, subject, count):
    """A broker takes a moment to show a change."""
    for _ in range(100):
        if len(found := await faults(settings, subject)) == count:
            return found
    raise AssertionError(found)


async def test_missing_topics_are_named_and_not_created(settings, prefix, admin):
    found = await faults(settings(ingest=[{"topic": f"{prefix}.otlp", "format": "otlp"}]), prefix)
    assert [each.text for each in found] == ["there is no such topic"] * 6
    assert "setpoint serve" in found[0].remedy
    assert "ingest" in found[-1].remedy
    assert not [name for name in admin.list_topics(timeout=60).topics if name.startswith(prefix)]


async def test_the_remedies_for_a_wrong_clock_and_a_missing_compaction_work(settings, prefix, admin):
    finish(admin.create_topics([NewTopic(each.name, each.partitions) for each in Topics(prefix).wanted(2)]))
    for finding in await eventually(settings(), prefix, 3):
        topic, name, value = re.search(r"--alter --topic (\S+) --add-config (\S+)=(\S+)$", finding.remedy).groups()
        assert re.match(rf"{name} is (CreateTime|delete) and must be {value}", finding.text)
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        finish(admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[entry])]))
    await eventually(settings(), prefix, 0)


async def test_added_partitions_are_a_warning(settings, prefix, admin):
    async with open_bus(settings()):
        finish(admin.create_partitions([NewPartitions(f"{prefix}.events", 5)]))
    [finding] = await eventually(settings(), "partitions", 1)
    assert (finding.level, finding.text) == ("warning", "owners are spread over 2, and the events topic has 5")


async def test_the_remedies_for_eviction_and_persistence_work(settings):
    careless = {"maxmemory": "100mb", "maxmemory-policy": "allkeys-lru", "appendonly": "no"}
    with Redis(settings=careless) as server, RedisClient.from_url(server.url) as client:
        found = await faults(settings(redis=server.url), "Redis")
        assert [each.level for each in found] == ["error", "warning"]
        for finding in found:
            client.config_set(*re.search(r"`(\S+) (\S+)`", finding.remedy).groups())
        assert await faults(settings(redis=server.url), "Redis") == []


async def test_a_cluster_must_be_named_as_one(settings, redis_cluster):
    [finding] = await faults(settings(redis=redis_cluster.url), "Redis")
    assert finding.remedy == "set redis_cluster to true"
    assert await faults(settings(redis=redis_cluster.url, redis_cluster=True), "Redis") == []


def test_servers_that_are_down_are_both_named_without_the_password(tmp_path):
    kafka, redis = (f"127.0.0.1:{free_port()}" for _ in range(2))
    done = Installation(tmp_path, kafka=kafka, redis=f"redis://:hunter2@{redis}").attempt("doctor")
    errors = [line for line in done.stdout.splitlines() if line.startswith("error")]
    assert (done.returncode, done.stderr) == (1, "")
    assert [line.split()[3].rstrip(":") for line in errors] == [kafka, redis]
    assert "hunter2" not in done.stdout


def test_a_working_installation_passes_with_its_warnings(kafka, redis, prefix, tmp_path):
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as setpoint:
        setpoint.serve().wait_for_output("joined the group")
        findings = json.loads(setpoint.run("doctor", "--json"))
    assert {each["subject"] for each in findings if each["level"] != "ok"} == {"replication", "signing"}
    assert {"subject": f"{prefix}.events", "level": "ok", "text": "3 partitions, on the broker's clock"} in findings
