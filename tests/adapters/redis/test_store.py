"""What only real Redis can get wrong."""

import asyncio
import ssl
from contextlib import closing, suppress

import pytest
from msgspec.structs import replace
from redis import Redis as Client

from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_store
from setpoint_schemas import Refused
from setpoint_schemas.ports import Commit, Fenced, Lease, Stored, Unreachable
from support.servers import Redis, free_port, wait_until
from support.servers.redis import SLOTS, RedisSentinel, ask

LEASE = Lease(0, "token")
SECOND = Commit(number=2, checkpoint=b"2", snapshots={"b": b"B"}, summaries={"b": b"b"}, removed=["a"])
AFTER_FIRST = Stored(number=1, checkpoint=b"1", snapshots={"a": b"A"})


@pytest.fixture
def server():
    with Redis() as server:
        yield server


@pytest.fixture
def client(server):
    with Client.from_url(server.url) as client:
        yield client


@pytest.fixture
async def store(server):
    async with open_store(Settings(redis=Secret(server.url))) as store:
        await store.acquire(LEASE)
        await store.commit(LEASE, Commit(number=1, checkpoint=b"1", snapshots={"a": b"A"}))
        yield store


async def test_a_commit_outlasts_a_restart(server, store):
    server.kill()
    with pytest.raises(Unreachable, match=f"Redis at {server.address}"):
        await store.commit(LEASE, SECOND)
    server.start()
    await store.commit(LEASE, SECOND)
    assert (await store.acquire(LEASE)).snapshots == {"b": b"B"}


@pytest.mark.parametrize("lost", [["head"], ["snapshots"], ["head", "snapshots"]])
async def test_a_lost_key_fences_the_worker_and_leaves_no_partial_state(client, store, lost):
    assert client.delete(*(f"setpoint:{{0}}:{name}" for name in lost)) == len(lost)
    with pytest.raises(Fenced):
        await store.commit(LEASE, SECOND)
    assert await store.acquire(LEASE) == Stored()


async def test_a_key_of_another_type_fails_a_commit_before_its_first_write(client, store):
    client.set("setpoint:{0}:summaries", "text")
    with pytest.raises(Refused, match="WRONGTYPE"):
        await store.commit(LEASE, SECOND)
    assert await store.acquire(LEASE) == AFTER_FIRST


async def test_full_memory_fails_a_commit_before_its_first_write(client, store):
    client.config_set("maxmemory", 1)
    with pytest.raises(Unreachable, match="maxmemory"):
        await store.commit(LEASE, SECOND)
    assert await store.acquire(LEASE) == AFTER_FIRST


async def test_eviction_and_no_persistence_are_found(client, store):
    assert {finding.level for finding in await store.findings()} == {"ok"}
    client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru", "appendonly", "no")
    assert [(finding.level, finding.remedy) for finding in await store.findings()] == [
        ("error", "set `maxmemory-policy noeviction` in redis.conf"),
        ("warning", "set `appendonly yes` in redis.conf"),
    ]


async def test_every_primary_of_a_cluster_is_checked(redis_cluster):
    async with open_store(Settings(redis=Secret(redis_cluster.url), redis_cluster=True)) as store:
        subjects = {finding.subject for finding in await store.findings()}
    assert subjects == {f"Redis at 127.0.0.1:{port}" for port in redis_cluster.ports}


async def test_a_wrong_cluster_setting_is_named(server, redis_cluster):
    for url, clustered in ((server.url, True), (redis_cluster.url, False)):
        async with open_store(Settings(redis=Secret(url), redis_cluster=clustered)) as store:
            with pytest.raises(Refused, match=f"set redis_cluster to {str(not clustered).lower()}"):
                [await store.summaries(partition) for partition in range(12)]


@pytest.mark.parametrize("clustered", [False, True])
async def test_a_closed_port_is_named_without_the_password(clustered):
    address = f"127.0.0.1:{free_port()}"
    async with open_store(Settings(redis=Secret(f"redis://me:hunter2@{address}"), redis_cluster=clustered)) as store:
        with pytest.raises(Unreachable, match=f"Redis at {address}") as failure:
            await store.summaries(0)
    assert "hunter2" not in str(failure.value)


async def test_tls_does_not_take_on_the_strictness_of_newer_pythons(secure_redis, monkeypatch):
    made, make = [], ssl.create_default_context

    def strictly(**options):
        made.append(context := make(**options))
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strictly)
    url, password = Secret(secure_redis.url), Secret(secure_redis.password)
    async with open_store(
        Settings(redis=url, redis_password=password, redis_ca_file=str(secure_redis.ca_file))
    ) as store:
        assert await store.checkpoint(0) is None
    assert {bool(context.verify_flags & ssl.VERIFY_X509_STRICT) for context in made} == {False}


async def eventually(call):
    async with asyncio.timeout(60):
        while True:
            with suppress(Unreachable):
                return await call()
            await asyncio.sleep(0.1)


async def test_a_cluster_is_found_again_by_its_name_when_every_node_has_moved(redis_cluster, prefix):
    async def forward(reader, writer):
        """Stands for a name in the DNS, which leads to whichever node is there now."""
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, upstream_writer), pipe(upstream_reader, writer))

    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)

    with Redis(settings={"cluster-enabled": "yes", "cluster-port": free_port()}) as old:
        ask(port := old.port, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1)
        async with await asyncio.start_server(forward, "127.0.0.1") as name:
            address = Secret(f"127.0.0.1:{name.sockets[0].getsockname()[1]}")
            async with open_store(Settings(redis=address, redis_cluster=True, prefix=prefix)) as store:
                await eventually(lambda: store.acquire(LEASE))
                old.kill()
                port = redis_cluster.ports[0]
                assert await eventually(lambda: store.acquire(LEASE)) == Stored()


async def test_sentinels_lead_to_the_new_primary_after_a_fail_over():
    with (
        Redis(settings={"repl-diskless-sync-delay": 0}) as primary,
        Redis(settings={"replicaof": f"127.0.0.1 {primary.port}"}) as replica,
    ):
        wait_until(lambda: ask(replica.port, "INFO", "replication")["master_link_status"] == "up", "the replica")
        with RedisSentinel(primary) as sentinel:
            settings = Settings(
                redis=Secret("redis://unused/3"), redis_sentinels=f"127.0.0.1:{free_port()},{sentinel.address}"
            )
            async with open_store(settings) as store:
                await store.acquire(LEASE)
                await store.commit(LEASE, Commit(number=1, checkpoint=b"1", snapshots={"a": b"A"}))
                wait_until(
                    lambda: "db3" in ask(replica.port, "INFO", "keyspace") and sentinel.knows_a_replica(), "a copy"
                )
                primary.kill()
                await eventually(lambda: store.commit(LEASE, SECOND))
                assert (await store.acquire(LEASE)).snapshots == {"b": b"B"}
            async with open_store(replace(settings, redis_sentinel_name="other")) as store:
                with pytest.raises(Unreachable, match="check redis_sentinel_name"):
                    await store.checkpoint(0)
