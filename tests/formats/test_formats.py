"""Every format that was ever written still opens whole. If this fails, mend the code: see docs/contributing.md."""

import asyncio
import json
from contextlib import asynccontextmanager

import msgspec
import pytest
from redis import Redis as Client
from structlog.testing import capture_logs

from formats.meaning import accepted, opened
from formats.specimen import HERE, Specimen
from formats.story import POLICIES, remembering
from setpoint import Replay
from setpoint.core.engine import owner
from setpoint.storage import formats
from setpoint.storage.reader import StateReader
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.local_log import LocalRecord
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_store
from setpoint_schemas import decode_event, encode
from setpoint_schemas.ports import Lease
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from support.differences import differences, spelled_out
from support.rig import PARTITIONS, Log, Rig
from support.virtual_time import run_virtually

# Apps whose decisions a release may change. Their state must still be read whole, and they must still follow the load.
TUNABLE = {"predictive"}
EARLIER_NEED = 5  # Replicas, for the highest load before the story's last, which needs 8.

LEASES = [Lease(partition, "test") for partition in range(PARTITIONS)]


@pytest.fixture(params=range(1, max(owner.FORMAT, formats.FORMAT) + 1), ids="format {}".format)
def specimen(request):
    return Specimen(HERE / str(request.param))


@pytest.fixture
def settings(specimen, redis, prefix):
    """Of a Redis that holds the specimen's state."""
    with Client.from_url(redis.url, protocol=2) as client:
        for key, fields in specimen.document("redis").items():
            client.hset(key.replace("setpoint", prefix, 1), mapping=fields)
    return Settings(redis=Secret(redis.url), prefix=prefix)


@asynccontextmanager
async def installed(specimen, store=None):
    """A rig with the specimen's topics, just after their last record. Nothing may be logged as an error."""
    topics = specimen.document("topics")
    clock = LoopClock(start=max(record["timestamp"] for record in topics["events"]) / 1000 + 1)
    rig = Rig(await Bus.open(Log(clock), Topics(), Keyring(), clock, PARTITIONS))
    rig.store = store or rig.store
    for topic, records in topics.items():
        for record in records:
            rig.partitions(topic)[record["partition"]].records.append(LocalRecord(**record))
    with capture_logs() as logs:
        yield rig
        for running in rig.started:
            await running.stop()
    assert [line for line in logs if line["log_level"] == "error"] == []


def assert_same_decisions(sent, recorded):
    """Sentences may be reworded, and commands may gain fields."""
    then, now = ({each["id"]: each | {"detail": None} for each in map(json.loads, side)} for side in (recorded, sent))
    strict = [{name: each for name, each in side.items() if each.get("app") not in TUNABLE} for side in (then, now)]
    assert list(differences(*strict)) == []
    assert strict[1].keys() == strict[0].keys()
    for app in TUNABLE:
        last = max((each for each in now.values() if each.get("app") == app), key=lambda each: each["seq"])
        assert last["replicas"] > EARLIER_NEED


async def test_every_stored_field_is_read_as_it_was_meant(specimen, settings):
    async with open_store(settings) as store:
        partitions = [await opened(store, lease) for lease in LEASES]
    read = spelled_out({"store": partitions, "specs": accepted(specimen.document("topics")["specs"])})
    assert list(differences(specimen.document("meaning"), read)) == []


async def test_a_worker_carries_on_from_the_store_as_the_one_that_wrote_it_did(specimen, settings):
    recorded = specimen.lines("commands")
    async with open_store(settings) as store, installed(specimen, store) as rig:
        began_at, published = rig.now(), len(rig.records("commands"))
        ends = {number: segment.end for number, segment in enumerate(rig.partitions("events"))}
        await rig.serve(policies={"remembering": remembering})
        async with asyncio.timeout(120):
            for number, end in ends.items():
                while formats.CHECKPOINT.decode(await store.checkpoint(number)).processed < end:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
    assert published < len(recorded)
    sent = [record.value for record in rig.records("commands")]
    assert_same_decisions([value for value in sent if json.loads(value)["ts"] < began_at - 0.5], recorded)


async def test_an_order_from_before_is_still_known_for_a_repeat(specimen, settings):
    async with open_store(settings) as store:
        pinned = await StateReader(store).owner("pinned")
    [pin] = [decode_event(line) for line in specimen.lines("recording") if json.loads(line)["type"] == "pin"]
    assert pinned.deduplicator.is_repeat(pin, pinned.as_of)


def test_a_worker_recovers_from_the_specs_topic_alone(specimen):
    async def recovered():
        async with installed(specimen) as rig:
            for segment in rig.partitions("events"):
                segment.expire(segment.end)
            await rig.serve(policies={"remembering": remembering})
            await asyncio.sleep(5)
        return {name: await StateReader(rig.store).owner(name) for name in newest}

    newest = {record["owner"]: record for record in specimen.document("meaning")["specs"]}
    owners = run_virtually(recovered())
    kept = {name: {key: record[key] for key in ("app", "pool", "pins", "last_good")} for name, record in newest.items()}
    assert list(differences(kept, {name: spelled_out(each.accepted()) for name, each in owners.items()})) == []
    assert owners["deleted"].state is None


def test_a_recording_gives_its_commands(specimen):
    replay = Replay()
    sent = [encode(command) for line in specimen.lines("recording") for command in replay.send(line)]
    assert_same_decisions(sent, specimen.lines("commands"))


def test_the_specimen_was_caught_with_everything_half_done(specimen):
    partitions = specimen.document("meaning")["store"]
    snapshots = {name: snapshot for each in partitions for name, snapshot in each["snapshots"].items()}
    pool = snapshots["gpu"]["status"]
    llm = {name: each["status"]["deployments"].get("llm") for name, each in snapshots.items() if _is_app(each)}
    assert any(each["outbox"] for each in partitions)
    assert any(each["checkpoint"]["resume"]["offset"] < each["checkpoint"]["processed"] for each in partitions)
    assert {each["policy"] for each in llm.values()} >= {*POLICIES, "fixed"}
    assert llm["rolling"]["fleet"]["rollout"]["phase"] == "rolling"
    assert llm["reverted"]["fleet"]["rollout"]["phase"] == "rolled_back"
    assert llm["pinned"]["goal"]["limited_by"] == "pin"
    assert llm["configured"]["config"]["in_step"] is False
    assert pool["launch_errors"]
    states = {*pool["states"], *snapshots["unserved"]["status"]["states"]}
    assert states >= {"queued", "requested", "allocated", "running", "draining", "termination_failed"}
    assert llm["deleting"]["retiring"]
    assert snapshots["deleted"]["state"]["subject"] is None


def _is_app(snapshot):
    return snapshot["status"] is not None and snapshot["status"]["kind"] == "app"


@pytest.mark.parametrize(
    ("fields", "by_position", "noticed"),
    [
        (["low", "high", "added"], True, []),
        (["low"], False, ["/high is gone"]),
        (["low", "renamed"], False, ["/high is gone"]),
        (["high", "low"], True, ["/low was 1, and is 2", "/high was 2, and is 1"]),
    ],
)
def test_a_change_that_msgspec_takes_in_silence_is_noticed(fields, by_position, noticed):
    def struct(names):
        return msgspec.defstruct("Bounds", [(name, int, 0) for name in names], array_like=by_position)

    written = struct(["low", "high"])(1, 2)
    read = msgspec.msgpack.decode(msgspec.msgpack.encode(written), type=struct(fields))
    assert list(differences(spelled_out(written), spelled_out(read))) == noticed
