"""The signing key."""

import asyncio
import hmac

import pytest
from msgspec.structs import replace

from setpoint_schemas import encode
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Apply, Delete, Demand, InstanceStatus, Pin, ScaleObserved
from setpoint_schemas.messages import PolicyAnswer, Tick
from setpoint_schemas.ports import Outgoing
from setpoint_schemas.signing import VALID_S
from support.rig import PARTITIONS, POOL, app, home, virtually

OLD, NEW = "old" * 8, "new" * 8
LLM = {"ts": 1, "app": "chat", "deployment": "llm"}
PRIVILEGED = [
    Apply(ts=1, spec=app(min_replicas=50)),
    Delete(ts=1, app="chat"),
    Pin(**LLM, replicas=50),
    ScaleObserved(**LLM, replicas=50, ready=50),
    PolicyAnswer(**LLM, call=1),
    Demand(ts=1, pool="gpu", requester="me", bundles=[]),
    InstanceStatus(ts=1, pool="gpu", cloud_id="i-1", node_type="a10", status="running"),
    Tick(ts=1),
]


def copy_of(record, **changed):
    return replace(Outgoing("setpoint.events", record.key, record.value, record.headers, record.partition), **changed)


def last_of(rig, kind):
    return [record for record in rig.records("events") if record.value.startswith(b'{"type":"%s"' % kind)][-1]


@pytest.mark.parametrize(("keys", "words"), [((), "not signed"), ((NEW,), "matches none")], ids=["none", "wrong"])
@virtually
async def test_only_metrics_count_without_the_key(rig, keys, words):
    await rig.serve(rig.keyed(OLD))
    await rig.apply(app(), rig.keyed(OLD))
    await rig.keyed(*keys).send([Outgoing(rig.bus.topics.events, b"chat", encode(each)) for each in PRIVILEGED])
    await rig.load(4)
    assert [(each.cause, words in each.error) for each in rig.rejections()] == [("signature", True)] * len(PRIVILEGED)
    assert rig.targets() == [4]
    assert await rig.replayed() == rig.commands()


@virtually
async def test_what_workers_forward_and_tell_each_other_is_signed(rig):
    signed = rig.keyed(OLD)
    await rig.serve(signed)
    await rig.apply(POOL, signed)
    await rig.apply(app(pool="gpu", resources={"gpu": 1}), signed)
    await rig.log.send([replace(rig.bus.address(rig.metric(2)), partition=(home("chat") + 1) % PARTITIONS)])
    await asyncio.sleep(3)
    assert [each.shape for each in rig.commands("instance.launch")] == [{"a10": 2}]
    assert rig.rejections() == []


@virtually
async def test_a_signature_covers_its_event(rig):
    await rig.serve(rig.keyed(OLD))
    await rig.apply(app(max_replicas=5), rig.keyed(OLD))
    record = last_of(rig, b"apply")
    altered = copy_of(record, value=record.value.replace(b'"max_replicas":5', b'"max_replicas":500'))
    await rig.log.send([altered, copy_of(record, headers=[*record.headers, ("setpoint-forwarded", b"1")])])
    await asyncio.sleep(1)
    assert [each.cause for each in rig.rejections()] == ["signature"] * 2


@pytest.mark.parametrize("wait_s", [1, VALID_S - 5, VALID_S + 5, 4000])
@virtually
async def test_a_copy_of_a_signed_order_changes_nothing(rig, wait_s):
    await rig.serve(rig.keyed(OLD))
    await rig.apply(app(max_replicas=500), rig.keyed(OLD))
    record = last_of(rig, b"apply")
    await rig.apply(app(max_replicas=5), rig.keyed(OLD))
    await asyncio.sleep(wait_s)
    await rig.log.send([copy_of(record)])
    await rig.load(100)
    assert rig.targets() == [5]


@virtually
async def test_keys_are_rotated_one_process_at_a_time_with_nothing_rejected(rig):
    workers = [await rig.serve(rig.keyed(OLD)) for _ in range(2)]
    operator, count = rig.keyed(OLD), 0
    await rig.apply(POOL, operator)
    for keys in (OLD, NEW), (NEW, OLD), (NEW,):
        for _ in range(2):
            await workers.pop(0).stop()
            workers.append(await rig.serve(rig.keyed(*keys)))
            count += 1
            receipt = await rig.apply(app(min_replicas=count, pool="gpu", resources={"gpu": 1}), operator)
            assert isinstance(receipt, AcceptedSpec)
            await rig.load(0)
        operator = rig.keyed(*keys)
    assert rig.rejections() == []
    assert rig.targets() == [1, 2, 3, 4, 5, 6]
    assert (await rig.status("gpu")).goal.instances == 6
    assert (await rig.apply(app(), rig.keyed(OLD))).cause == "signature"
    assert sorted(await rig.replayed(), key=encode) == sorted(rig.commands(), key=encode)


@virtually
async def test_a_producer_can_sign_by_the_recipe_in_the_manual(rig):
    await rig.serve(rig.keyed(OLD))
    value, now = encode(Apply(ts=1, spec=app(initial_replicas=2))), b"%d" % rig.now()
    text = b"".join(b"%d:%s," % (len(part), part) for part in (now, b"setpoint.events", value))
    signature = b"t=%s,v1=%s" % (now, hmac.new(OLD.encode(), text, "sha256").hexdigest().encode())
    await rig.log.send([Outgoing("setpoint.events", b"chat", value, [("setpoint-signature", signature)])])
    await asyncio.sleep(1)
    assert rig.targets() == [2]
