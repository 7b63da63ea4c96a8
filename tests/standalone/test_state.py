"""A state folder's size, and its move to other servers, with real workers in virtual time."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing

import pytest
from msgspec.structs import replace

from setpoint.standalone.disk import limit_disk_use, shrink
from setpoint.standalone.migration import copy_state
from setpoint.storage.reader import StateReader
from setpoint_adapters.bus import Bus, read_to_end
from setpoint_adapters.sqlite import Database, SqliteLog, SqliteStore, retention
from setpoint_adapters.sqlite.retention import MB
from setpoint_schemas import Refused, events
from setpoint_schemas.ports import Outgoing
from support.rig import POOL, Rig, app, virtually

SLOW_TO_SHRINK = app()["deployments"]["llm"]["policy"] | {"downscale_delay_s": 100}


@asynccontextmanager
async def on_sqlite(other, folder):
    """A rig on a state folder, with the clock and the cloud of another."""
    Database.create(folder, "setpoint")
    clock = other.bus.clock
    async with (
        aclosing(SqliteLog(folder, "setpoint", clock)) as log,
        aclosing(SqliteStore(folder, "setpoint")) as store,
    ):
        rig = Rig(await Bus.open(log, other.bus.topics, other.bus.keyring, clock, partitions=1))
        rig.store, rig.cloud = store, other.cloud
        yield rig
        for each in rig.started:
            await each.kill()


def bulky(rig):
    """Returns a metric that takes 30 KB."""
    return replace(rig.bus.address(rig.metric(5)), headers=[("padding", bytes(30_000))])


@virtually
async def test_the_file_stops_growing_and_keeps_the_specs(rig, tmp_path):
    async with on_sqlite(rig, tmp_path) as local:
        await local.serve()
        await local.apply(app())
        limiting = asyncio.create_task(limit_disk_use(tmp_path, 3, local.bus, local.store))
        with closing(Database(tmp_path, "setpoint")) as database:
            for _ in range(250):
                await local.bus.send([bulky(local)])
                await asyncio.sleep(1)
            assert database.value("PRAGMA page_count") * database.value("PRAGMA page_size") < 3.5 * MB
        assert not limiting.done()
        limiting.cancel()
        assert list(await local.bus.specs()) == ["chat"]


@virtually
async def test_nothing_is_removed_that_a_restart_would_read(rig, tmp_path):
    async with on_sqlite(rig, tmp_path) as local:
        worker = await local.serve()
        await local.apply(app())
        await worker.stop()
        end = (await local.log.offsets("setpoint.events"))[0].stop
        await local.bus.send([bulky(local)] * 50)
        await asyncio.sleep(600)
        with closing(Database(tmp_path, "setpoint")) as database:
            assert "raise state_max_mb" in await shrink(database, MB, local.bus, local.store)
        assert (await local.log.offsets("setpoint.events"))[0] == range(end, end + 50)


@virtually
async def test_a_nearly_full_disk_has_old_events_removed_early(rig, tmp_path, monkeypatch):
    async with on_sqlite(rig, tmp_path) as local:
        await local.serve()
        await local.bus.send([bulky(local)] * 50)
        await asyncio.sleep(100)
        monkeypatch.setattr(retention, "free_disk_bytes", lambda database: 0)
        with closing(Database(tmp_path, "setpoint")) as database:
            assert "enlarge the volume" in await shrink(database, 512 * MB, local.bus, local.store)
        assert len((await local.log.offsets("setpoint.events"))[0]) == 1


@virtually
async def test_compaction_keeps_the_last_old_record_of_each_key_and_all_new_ones(rig, tmp_path):
    async with on_sqlite(rig, tmp_path) as local:
        await local.log.send([Outgoing("setpoint.specs", each[:1], each) for each in (b"a1", b"b1", b"a2", b"b2")])
        await asyncio.sleep(retention.COMPACTION_LAG_S + 1)
        await local.log.send([Outgoing("setpoint.specs", b"b", each) for each in (b"b3", b"b4")])
        with closing(Database(tmp_path, "setpoint")) as database:
            retention.compact(database, local.now())
        assert [each.value async for each in read_to_end(local.log, "setpoint.specs")] == [b"a2", b"b2", b"b3", b"b4"]


@pytest.mark.parametrize("workers_first", [False, True])
@virtually
async def test_a_migration_shrinks_nothing_and_a_delay_runs_on(rig, tmp_path, workers_first):
    managed = app("search", control="replicas", min_replicas=2, pool="gpu", resources={"gpu": 1})
    if workers_first:
        await rig.serve()
    async with on_sqlite(rig, tmp_path) as old:
        running = [await old.actuate(), await old.serve()]
        for spec in POOL, managed, app("chat", policy=SLOW_TO_SHRINK), app("pinned"):
            await old.apply(spec)
        await old.load(9, seconds=30)
        await old.load(2, seconds=50)
        for each in running:
            await each.stop()
        await old.bus.publish([events.Pin(ts=old.now(), app="pinned", deployment="llm", replicas=6)])
        instances, moved_at = [each.cloud_id for each in rig.cloud.instances(rig.now())], rig.now()
        assert await copy_state(old.bus, old.store, rig.bus, rig.store) == 4
    await rig.actuate()
    if not workers_first:
        await rig.serve()

    await rig.load(2, seconds=40)
    assert [(each.type, each.app, each.replicas) for each in rig.commands(since=moved_at)] == [("scale", "pinned", 6)]
    assert rig.cloud.deployment("chat", "llm").ready(rig.now()) == 9
    await rig.load(2, seconds=20)
    assert rig.targets()[-1] == 2
    assert [each.cloud_id for each in rig.cloud.instances(rig.now())] == instances != []
    assert [each.owner for each in await StateReader(rig.store).summaries()] == ["chat", "gpu", "pinned", "search"]


@virtually
async def test_a_migration_needs_a_clean_stop_and_a_new_destination_and_may_be_repeated(rig, tmp_path):
    async with on_sqlite(rig, tmp_path) as old:
        worker = await old.serve()
        for number in range(30):
            await old.apply(app(f"app-{number}"))
        for _ in range(5):  # More apps change than a commit saves.
            await old.bus.publish([old.metric(1, f"app-{number}") for number in range(30)])
            await asyncio.sleep(1)
        await worker.kill()
        with pytest.raises(Refused, match="did not save everything"):
            await copy_state(old.bus, old.store, rig.bus, rig.store)

        await (await old.serve()).stop()
        for _ in range(2):
            assert await copy_state(old.bus, old.store, rig.bus, rig.store) == 30
        await rig.serve()
        await rig.apply(app("theirs"))
        with pytest.raises(Refused, match="already holds other specs, such as theirs"):
            await copy_state(old.bus, old.store, rig.bus, rig.store)
