"""The stores in memory, in SQLite, in Redis and in Redis Cluster, held to the same behaviour."""

import pytest

from setpoint_adapters.memory import MemoryStore
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.sqlite import Database
from setpoint_adapters.wiring import open_store
from setpoint_schemas.ports import Commit, Fenced, Lease, Stored

OLD, NEW = Lease(0, "old"), Lease(0, "new")
FIRST = Commit(number=1, checkpoint=b"\x00\xff", outbox=b"out", snapshots={"a": b"A"}, summaries={"a": b"sum"})
AFTER_FIRST = Stored(number=1, checkpoint=b"\x00\xff", outbox=b"out", snapshots={"a": b"A"})


@pytest.fixture(params=["memory", "sqlite", "redis", "redis_cluster"])
def server(request):
    return request.getfixturevalue(request.param) if "redis" in request.param else request.param


@pytest.fixture
async def store(server, prefix, tmp_path):
    if server == "memory":
        yield MemoryStore()
        return
    if server == "sqlite":
        Database.create(tmp_path, prefix)
        settings = Settings(prefix=prefix, state=str(tmp_path))
    else:
        settings = Settings(prefix=prefix, redis=Secret(server.url), redis_cluster=hasattr(server, "ports"))
    async with open_store(settings) as store:
        yield store


@pytest.fixture
async def committed(store):
    assert await store.acquire(OLD) == Stored()
    await store.commit(OLD, FIRST)
    return store


async def test_the_next_owner_loads_the_last_commit(committed):
    assert await committed.acquire(NEW) == AFTER_FIRST


async def test_anyone_can_read(committed):
    assert await committed.snapshot(0, "a") == b"A"
    assert await committed.summaries(0) == {"a": b"sum"}
    assert await committed.snapshot(0, "b") is None
    assert await committed.summaries(1) == {}


async def test_a_zombie_can_neither_commit_nor_trim(committed):
    await committed.acquire(NEW)
    for commit in (FIRST, Commit(number=2, checkpoint=b"stale", removed=["a"])):
        with pytest.raises(Fenced):
            await committed.commit(OLD, commit)
    with pytest.raises(Fenced):
        await committed.trim(OLD, 1)
    assert await committed.acquire(NEW) == AFTER_FIRST


async def test_nothing_is_written_without_a_claim(store):
    with pytest.raises(Fenced):
        await store.commit(OLD, FIRST)
    assert await store.acquire(OLD) == Stored()


async def test_a_commit_after_a_lost_one_is_fenced(committed):
    with pytest.raises(Fenced):
        await committed.commit(OLD, Commit(number=3, checkpoint=b"ahead"))
    with pytest.raises(Fenced):
        await committed.trim(OLD, 2)
    assert await committed.acquire(NEW) == AFTER_FIRST


async def test_a_repeated_commit_does_not_bring_its_outbox_back(committed):
    await committed.trim(OLD, 1)
    await committed.commit(OLD, FIRST)
    assert await committed.acquire(NEW) == Stored(number=1, checkpoint=b"\x00\xff", snapshots={"a": b"A"})


async def test_a_commit_changes_only_the_owners_that_it_names(committed):
    await committed.commit(OLD, Commit(number=2, checkpoint=b"2", snapshots={"b": b"B"}, summaries={"b": b"b"}))
    await committed.commit(OLD, Commit(number=3, checkpoint=b"3", snapshots={"c": b"C"}, removed=["a", "never"]))
    assert await committed.acquire(NEW) == Stored(number=3, checkpoint=b"3", snapshots={"b": b"B", "c": b"C"})
    assert await committed.summaries(0) == {"b": b"b"}


async def test_a_commit_may_hold_more_owners_than_lua_can_unpack(store):
    owners = {f"app-{index}": b"%d" % index for index in range(8100)}
    await store.acquire(OLD)
    await store.commit(OLD, Commit(number=1, checkpoint=b"1", snapshots=owners, summaries=owners))
    assert (await store.acquire(NEW)).snapshots == owners == await store.summaries(0)
    await store.commit(NEW, Commit(number=2, checkpoint=b"2", removed=list(owners)))
    assert await store.acquire(NEW) == Stored(number=2, checkpoint=b"2")


async def test_partitions_are_independent(store):
    leases = [Lease(partition, f"token-{partition}") for partition in range(12)]
    for lease in leases:
        await store.acquire(lease)
    for lease in leases:
        await store.commit(lease, Commit(number=1, checkpoint=lease.token.encode()))
    assert [(await store.acquire(lease)).checkpoint.decode() for lease in leases] == [each.token for each in leases]
