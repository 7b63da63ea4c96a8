"""The servers that the other tests rely on are what they claim to be."""

import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lightkube
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import Pod
from redis import AuthenticationError, Redis, RedisCluster

from support import servers
from support.servers import fetch
from support.servers.process import is_free


async def write(topic, value, **connection):
    admin = AIOKafkaAdminClient(**connection)
    await admin.start()
    await admin.create_topics([NewTopic(topic, 1, 1)])
    await admin.close()
    async with AIOKafkaProducer(enable_idempotence=True, **connection) as producer:
        await producer.send_and_wait(topic, value)


async def read(topic, **connection):
    async with AIOKafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **connection) as consumer:
        return (await consumer.getone()).value


@pytest.mark.slow
async def test_kafka_keeps_its_records_through_a_kill(prefix):
    with servers.Kafka() as kafka:
        await write(prefix, b"kept", bootstrap_servers=kafka.address)
        kafka.kill()
        assert is_free(kafka.port)
        kafka.start()
        assert await read(prefix, bootstrap_servers=kafka.address) == b"kept"


@pytest.mark.slow
async def test_secure_kafka_takes_scram_over_tls(secure_kafka, prefix):
    connection = {
        "bootstrap_servers": secure_kafka.address,
        "security_protocol": "SASL_SSL",
        "ssl_context": ssl.create_default_context(cafile=secure_kafka.ca_file),
        "sasl_mechanism": secure_kafka.mechanism,
        "sasl_plain_username": secure_kafka.username,
        "sasl_plain_password": secure_kafka.password,
    }
    await write(prefix, b"secret", **connection)
    assert await read(prefix, **connection) == b"secret"


@pytest.mark.parametrize("end", [servers.Redis.stop, servers.Redis.kill])
def test_redis_keeps_its_keys_through_a_restart(end):
    with servers.Redis() as redis, Redis.from_url(redis.url) as client:
        client.set("key", "kept")
        end(redis)
        assert is_free(redis.port)
        redis.start()
        assert client.get("key") == b"kept"


def test_secure_redis_wants_its_password(secure_redis):
    connect = partial(Redis.from_url, secure_redis.url, ssl_ca_certs=secure_redis.ca_file)
    with connect(password=secure_redis.password) as client:
        assert client.ping()
    with connect() as client, pytest.raises(AuthenticationError):
        client.ping()


def test_the_cluster_spreads_keys_over_three_nodes(redis_cluster, prefix):
    keys = [f"{prefix}:{{{tag}}}" for tag in range(20)]
    with RedisCluster.from_url(redis_cluster.url) as client:
        assert all(client.set(key, 1) for key in keys)
        assert {client.get_node_from_key(key).port for key in keys} == set(redis_cluster.ports)


def test_kubernetes_makes_pods_for_a_deployment(kubernetes, prefix):
    labels = {"app": prefix}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "model", "image": "model"}]}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    client = lightkube.Client(lightkube.KubeConfig.from_file(kubernetes.kubeconfig))
    client.create(Deployment.from_dict({"metadata": {"name": prefix}, "spec": spec}))
    servers.wait_until(lambda: len(list(client.list(Pod, labels=labels))) == 2, "two Pods")
    client.delete(Deployment, prefix)


@pytest.mark.usefixtures("redis")
def test_a_server_dies_with_its_killed_parent(tmp_path):
    port = servers.free_port()
    script = f"import signal, support.servers as s; s.Redis({port}).start(); print('up', flush=True); signal.pause()"
    variables = [f"PYTHONPATH={Path(__file__).parent}", f"TMPDIR={tmp_path}"]
    with servers.Process(["env", *variables, sys.executable, "-c", script], tmp_path / "parent.log") as parent:
        parent.wait_for_output("up")
        assert not is_free(port)
    servers.wait_until(lambda: is_free(port), "Redis to die")


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(ChildProcessError, match="no-such-directive"), servers.Redis(settings={"no-such-directive": 1}):
        pass


def test_a_broken_download_is_redone_once_by_racing_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "CACHE", tmp_path)
    downloads = []

    def download(folder):
        folder.mkdir()
        downloads.append(folder)
        (folder / f"attempt-{len(downloads)}").touch()
        if len(downloads) == 1:
            raise servers.Unavailable("cut off")

    with pytest.raises(servers.Unavailable):
        fetch.fetched("tool", download)
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda _: fetch.fetched("tool", download), range(4)))
    assert [path.name for path in folder.iterdir()] == ["attempt-2"]
