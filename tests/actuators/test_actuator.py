"""The loop, on the in-memory log and in virtual time."""

import asyncio
import functools
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest

from setpoint.actuators import Actuator, Limits
from setpoint_adapters.bus import Bus, read_to_end
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.memory import MemoryLog
from setpoint_schemas import Refused, decode_event, encode, parse_spec
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import ReplicaStart, ReplicaStop, Scale
from setpoint_schemas.events import ConfigObserved, InstanceStatus, ReplicaStatus, ScaleObserved
from setpoint_schemas.ports import Outgoing, Unreachable
from setpoint_schemas.ports.platform import Observation, Platform, WatchedPool
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from support.commands import drain, launch, scale, start, stop, terminate, update
from support.virtual_time import run_virtually

POOL = {"pool": "gpu", "max_instances": 9, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1}}}


class FlakyLog(MemoryLog):
    events_down = False

    async def send(self, records):
        if self.events_down and any(record.topic.endswith(".events") for record in records):
            raise Unreachable("Kafka did not answer")
        await super().send(records)


class Recorder(Platform):
    """`trouble` holds, by command id or app, an error to raise or seconds to hang."""

    def __init__(self):
        self.done, self.tried, self.trouble, self.wakers = [], [], {}, []
        self.count, self.replicas, self.instances = 1, {}, {}

    def serves(self, watched):
        return isinstance(watched, WatchedPool) or "elsewhere" not in watched.workload

    def scales(self, watched):
        return None if isinstance(watched, WatchedPool) or watched.shadow else watched.workload.get("name")

    async def carry_out(self, command, now):
        self.tried.append(command)
        await self._suffer(command.id)
        self.done.append(command)
        match command:
            case Scale():
                self.count = command.replicas
            case ReplicaStart():
                self.replicas[command.replica] = "starting"
            case ReplicaStop():
                self.replicas.pop(command.replica, None)
        return []

    async def observe(self, watched, now):
        if isinstance(watched, WatchedPool):
            status = functools.partial(InstanceStatus, ts=now, pool="gpu", node_type="a10", status="running")
            reports = [status(cloud_id=each, request_id=request) for each, request in self.instances.items()]
            return Observation(reports, list(self.instances))
        about = {"ts": now, "app": watched.app, "deployment": watched.deployment}
        if watched.control == "replicas":
            reports = [ReplicaStatus(**about, replica=each, status=state) for each, state in self.replicas.items()]
            return Observation(reports, list(self.replicas))
        reports = [ScaleObserved(**about, replicas=self.count, ready=0)]
        reports += [ConfigObserved(**about, config={"updates": len(self.done)})] if watched.has_config else []
        await self._suffer(watched.app)
        return Observation(reports)

    async def watch(self, watched, changed):
        self.wakers.append(changed)
        await super().watch(watched, changed)

    async def _suffer(self, key):
        if isinstance(trouble := self.trouble.get(key, 0), Exception):
            raise trouble
        await asyncio.sleep(trouble)


class Rig:
    def __init__(self, bus):
        self.bus, self.log, self.platform, self.now = bus, bus.log, Recorder(), bus.clock.now

    @asynccontextmanager
    async def actuator(self, dry_run=False, **limits):
        actuator, stopping = (
            Actuator(self.bus, self.platform, "test", Limits(**limits), dry_run=dry_run),
            asyncio.Event(),
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(actuator.run(stopping))
            await asyncio.sleep(1)
            yield actuator
            stopping.set()

    async def send_commands(self, *commands, headers=(), wait=1):
        topic = self.bus.topics.commands
        await self.log.send([Outgoing(topic, each.owner.encode(), encode(each), headers) for each in commands])
        if wait:
            await asyncio.sleep(wait)

    async def accept(self, owner, **fields):
        accepted = AcceptedSpec(owner=owner, ts=self.now(), **fields)
        await self.log.send([Outgoing(self.bus.topics.specs, owner.encode(), encode(accepted))])

    async def apply(self, app="chat", **deployment):
        await self.accept(app, app=app_spec(app, **deployment))

    async def records(self):
        return [record async for record in read_to_end(self.log, self.bus.topics.events)]

    async def events(self, *types):
        events = [decode_event(record.value) for record in await self.records()]
        return [event for event in events if event.type in types]


def app_spec(app, name="llm", **deployment):
    return parse_spec({"app": app, "deployments": {name: {"max_replicas": 1, **deployment}}})


def virtually(scenario):
    def test():
        async def run():
            clock = LoopClock(start=1000)
            await scenario(Rig(await Bus.open(FlakyLog(clock), Topics(), Keyring(["k" * 16]), clock, partitions=4)))

        run_virtually(run())

    return test


@virtually
async def test_after_an_hour_away_it_runs_only_what_still_stands(rig):
    overruled = [scale(n) for n in range(5000)] + [start("r1"), drain("i-1")]
    expired = [launch({"a10": 9}, expires=999), stop("r1", expires=999)]
    standing = [scale(4), start("r2"), terminate("i-1"), launch({"a10": 1})]
    await rig.send_commands(*overruled, *expired, *standing)
    async with rig.actuator():
        assert sorted(rig.platform.tried, key=lambda each: each.seq) == standing


@virtually
async def test_a_late_copy_of_an_older_command_is_skipped(rig):
    older, newer = scale(9), scale(2)
    async with rig.actuator():
        await rig.send_commands(newer)
        await rig.send_commands(older)
    assert rig.platform.tried == [newer]


@virtually
async def test_a_restart_repeats_nothing_that_was_done(rig):
    for replica in ("r1", "r2"):
        async with rig.actuator():
            await rig.send_commands(start(replica), wait=0.1)
    assert [command.replica for command in rig.platform.done] == ["r1", "r2"]


@virtually
async def test_a_command_comes_again_until_its_report_is_acknowledged(rig):
    rig.log.events_down = True
    async with rig.actuator():
        await rig.send_commands(command := update({"a": 1}), scale(2, deployment="other"), wait=30)
    rig.log.events_down = False
    async with rig.actuator():
        assert [(each.command, each.error) for each in await rig.events("command.result")] == [(command.id, None)]
    assert rig.platform.done.count(command) == 2


@virtually
async def test_a_slow_owner_stalls_no_other(rig):
    slow, other = scale(2, app="slow"), scale(3)
    rig.platform.trouble = {slow.id: 1e6, "slow": 1e6}
    for app in ("slow", "chat"):
        await rig.apply(app)
    async with rig.actuator():
        await rig.send_commands(slow, other)
        assert rig.platform.done == [other]
        assert [(each.app, each.replicas) for each in await rig.events("scale.observed")] == [("chat", 1), ("chat", 3)]
        rig.platform.trouble = {}
        await asyncio.sleep(130)
        assert rig.platform.done == [other, slow]


@virtually
async def test_a_failing_command_lets_others_pass_and_is_tried_until_it_expires(rig):
    blocked, later = drain("i-1", expires=1100), launch({"a10": 1})
    rig.platform.trouble[blocked.id] = OSError("a budget forbids it")
    async with rig.actuator():
        await rig.send_commands(blocked, later)
        assert (rig.platform.done, await rig.events("command.result")) == ([later], [])
        await asyncio.sleep(200)
    assert rig.platform.tried.count(blocked) == 10
    assert [each.error for each in await rig.events("command.result")] == ["expired: a budget forbids it"]


@virtually
async def test_a_command_that_is_overruled_while_it_waits_is_dropped(rig):
    async with rig.actuator():
        rig.platform.trouble[(waiting := start("r1")).id] = OSError()
        await rig.send_commands(waiting, wait=5)
        await rig.send_commands(overruling := stop("r1"))
        rig.platform.trouble = {}
        await asyncio.sleep(60)
    assert rig.platform.done == [overruling]


@virtually
async def test_a_refusal_is_reported_in_the_terms_of_its_command(rig):
    refused = [scale(2), start("r1"), launch({"a10": 1, "h100": 2}), terminate("i-1")]
    rig.platform.trouble = {command.id: Refused("no") for command in refused}
    async with rig.actuator():
        await rig.send_commands(*refused, wait=60)
    assert len(rig.platform.tried) == 4
    assert {(each.command, each.error) for each in await rig.events("command.result")} == {
        (c.id, "no") for c in refused
    }
    assert [each.node_type for each in await rig.events("launch.failed")] == ["a10", "h100"]
    assert [each.status for each in await rig.events("replica.status")] == ["failed"]
    assert [each.cloud_id for each in await rig.events("terminate.failed")] == ["i-1"]


@virtually
async def test_what_is_unreadable_informative_or_not_its_own_is_passed_over(rig):
    await rig.apply("secret")
    await rig.apply(workload={"elsewhere": True})
    async with rig.actuator(owners=("cha*",)):
        await rig.log.send([Outgoing(rig.bus.topics.commands, b"chat", value) for value in (b"", b'{"type": "new"}')])
        await rig.send_commands(own := scale(2), scale(3, control="replicas"), scale(4, app="secret"))
        await rig.send_commands(scale(5, workload={"elsewhere": True}), wait=30)
    assert (rig.platform.tried, await rig.records()) == ([own], [])


@virtually
async def test_caps_refuse_growth_but_neither_a_repeat_nor_a_step_down(rig):
    rig.platform.count, rig.platform.instances = 9, {"i-1": "r0", "i-2": "r1"}
    steps = [
        (scale(10), False), (scale(8), True), (scale(2), True), (scale(3), False),
        (start("a"), True), (start("b"), True), (start("b"), True), (start("c"), False),
        (launch({"a10": 2}), True), (launch({"a10": 1, "h100": 1}, request_id="r2"), False),
    ]  # fmt: skip
    async with rig.actuator(max_replicas=2, max_instances=3):
        for command, _ in steps:
            await rig.send_commands(command)
    assert rig.platform.done == [command for command, passes in steps if passes]
    assert {(each.code, each.message) for each in await rig.events("launch.failed")} == {
        ("ActuatorCap", "that would make 4 instances, and the actuator's --max-instances is 3")
    }


@virtually
async def test_a_dry_run_reports_but_neither_acts_nor_takes_commands_away(rig):
    await rig.apply(control="replicas")
    rig.platform.replicas = {"r0": "failed"}
    async with rig.actuator(dry_run=True, max_replicas=0):
        await rig.send_commands(command := update({"a": 1}), start("r1"), wait=5)
    assert (rig.platform.tried, await rig.events("command.result")) == ([], [])
    assert await rig.events("inventory")
    async with rig.actuator():
        assert command in rig.platform.done


@virtually
async def test_it_reports_again_and_again_in_signed_pages(rig):
    rig.platform.instances = {f"i-{number}": None for number in range(2001)}
    await rig.accept("gpu", pool=parse_spec(POOL))
    async with rig.actuator():
        await asyncio.sleep(10)
    pages = await rig.events("inventory")
    assert [(each.page, each.pages, len(each.ids)) for each in pages] == [(0, 2, 2000), (1, 2, 1)] * 2
    assert pages[0].ts == pages[1].ts == pytest.approx(pages[2].ts - 10)
    rig.bus.keyring.verify(rig.bus.topics.events, (await rig.records())[-1])


@virtually
async def test_a_change_is_reported_at_once_and_alone(rig):
    rig.platform.replicas = {"r1": "ready", "r2": "starting"}
    await rig.apply(control="replicas")
    async with rig.actuator():
        rig.platform.replicas["r2"] = "ready"
        rig.platform.wakers[0]()
        await asyncio.sleep(0.1)
    assert [each.replica for each in await rig.events("replica.status")] == ["r1", "r2", "r2"]
    assert len(await rig.events("inventory")) == 1


@virtually
async def test_a_look_that_fails_reports_only_its_cause(rig):
    await rig.apply()
    async with rig.actuator():
        rig.platform.trouble["chat"] = OSError("gone")
        await asyncio.sleep(60)
        rig.platform.trouble = {}
        await asyncio.sleep(20)
    assert [round(b.ts - a.ts) for a, b in pairwise(await rig.events("scale.observed"))] == [70, 10]
    assert [each.error for each in await rig.events("observe.result")] == [None, *["gone"] * 6, None]


@virtually
async def test_a_workload_that_two_active_deployments_name_is_scaled_for_neither(rig):
    workload = {"name": "vllm"}
    for app in ("chat", "copy"):
        await rig.apply(app, workload=workload)
    async with rig.actuator():
        await rig.send_commands(scale(2, workload=workload), scale(9, app="copy", workload=workload))
        await rig.apply("copy", workload=workload, mode="shadow")
        await asyncio.sleep(1)
        await rig.send_commands(alone := scale(2, workload=workload))
    assert rig.platform.tried == [alone]
    assert {each.app: each.error.partition(";")[0] for each in await rig.events("command.result")} == {
        "chat": "vllm is also the workload of copy/llm",
        "copy": "vllm is also the workload of chat/llm",
    }


@virtually
async def test_no_older_config_is_reported_after_an_update(rig):
    await rig.apply(config={"a": 1})
    rig.platform.trouble["chat"] = 3
    async with rig.actuator():
        await rig.send_commands(update({"a": 1}), wait=8)
    seen = [getattr(each, "config", "result") for each in await rig.events("config.observed", "command.result")]
    assert seen == [{"updates": 0}, "result", {"updates": 1}]


@virtually
async def test_it_watches_shadow_and_retiring_deployments_until_they_are_gone(rig):
    await rig.accept("chat", app=app_spec("chat", mode="shadow"), retiring=app_spec("chat", name="old"))
    async with rig.actuator():
        assert {each.deployment for each in await rig.events("scale.observed")} == {"llm", "old"}
        await rig.accept("chat")
        await asyncio.sleep(60)
    assert len(await rig.events("scale.observed")) == 2


@virtually
async def test_a_failed_replica_is_reported_and_then_removed_unless_in_shadow(rig):
    rig.platform.replicas = {"r1": "failed", "r2": "ready"}
    await rig.apply(control="replicas", mode="shadow")
    async with rig.actuator():
        assert rig.platform.tried == []
        await rig.apply(control="replicas")
        rig.log.events_down = True
        await asyncio.sleep(30)
        assert rig.platform.tried == []
        rig.log.events_down = False
        await asyncio.sleep(11)
    assert rig.platform.replicas == {"r2": "ready"}


@virtually
async def test_two_actuators_share_the_work_and_one_takes_over(rig):
    apps = [f"app-{number}" for number in range(8)]
    for app in apps:
        await rig.apply(app)
    async with rig.actuator() as first:
        async with rig.actuator() as second:
            await asyncio.sleep(0.5)  # Away from the instants at which they report.
            assert first.why_not_ready() == second.why_not_ready() == []
            since = rig.now()
            await asyncio.sleep(10)
            assert sorted(each.app for each in await rig.events("scale.observed") if each.ts > since) == apps
            await rig.send_commands(*(scale(1, app=app) for app in apps), wait=3)
        await rig.send_commands(*(scale(2, app=app) for app in apps), wait=3)
    assert sorted((each.app, each.replicas) for each in rig.platform.done) == [(a, n) for a in apps for n in (1, 2)]


@virtually
async def test_it_carries_on_when_retention_passes_its_place(rig):
    async with rig.actuator():
        await rig.send_commands(scale(2), kept := start("r1"), wait=0)
        for segment in rig.log.topics[rig.bus.topics.commands].partitions:
            segment.expire(min(1, segment.end))
        await asyncio.sleep(3)
    assert rig.platform.done == [kept]


@virtually
async def test_an_answer_continues_the_trace_of_its_command(rig):
    trace = b"0af7651916cd43dd8448eb211c80319c"
    async with rig.actuator():
        await rig.send_commands(update({"a": 1}), headers=[("traceparent", b"00-%s-b7ad6b7169203331-01" % trace)])
    [result] = await rig.records()
    assert dict(result.headers)["traceparent"].split(b"-")[1] == trace
