import json

import pytest
from msgspec.structs import replace

from setpoint_adapters.simulated import Cloud, FaultProfile
from setpoint_schemas import Refused
from setpoint_schemas.commands import Place
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import WatchedDeployment, WatchedPool
from setpoint_schemas.specs import NodeType, Role
from support import commands
from support.installation import Installation
from support.lockstep import Lockstep

POOL = WatchedPool("gpu")
COUNTED = WatchedDeployment("chat", "llm", {})
MANAGED = WatchedDeployment("chat", "llm", {}, "replicas")
STORM = {"shortage": 0.3, "partial_fill": 0.5, "lost_reply": 0.3, "failed_start": 0.1, "spot_lifetime_s": 200}
POOL_SPEC = {
    "pool": "gpu",
    "max_instances": 9,
    "backoff": 1,
    "node_types": {
        "dear": {"resources": {"gpu": 1}, "price": 2},
        "cheap": {"resources": {"gpu": 1}, "price": 1, "market": "spot"},
    },
}
LLM = {"min_replicas": 3, "max_replicas": 3, "control": "replicas", "pool": "gpu", "resources": {"gpu": 1}}
APP_SPEC = {"app": "chat", "deployments": {"llm": LLM | {"spot": {}, "config": {"batch": 8}}}}


def statuses(cloud, watched, now):
    return [report.status for report in cloud.observe(watched, now).reports]


def launched(cloud, **fields):
    [report] = cloud.carry_out(replace(commands.launch({"a10": 1}), **fields), 0)
    return report.cloud_id


def on(cloud_id, replica="a", **fields):
    return replace(commands.start(replica), placement=[Place(role=None, index=0, cloud_id=cloud_id)], **fields)


def test_a_count_is_ready_after_its_start_up_and_an_old_order_changes_nothing():
    cloud, older, newer = Cloud(profile=FaultProfile(start_s=(5, 5))), commands.scale(1), commands.scale(3)
    for command in older, newer, older:
        cloud.carry_out(command, 0)
    seen = [cloud.observe(COUNTED, now).reports[0] for now in (4, 5)]
    assert [(each.replicas, each.ready) for each in seen] == [(3, 0), (3, 3)]


def test_a_replica_starts_stops_and_is_not_revived_by_a_repeat():
    cloud, start = Cloud(profile=FaultProfile(start_s=(5, 5), stop_s=(2, 2))), commands.start("a")
    cloud.carry_out(start, 0)
    assert [statuses(cloud, MANAGED, now) for now in (0, 5)] == [["starting"], ["ready"]]
    cloud.carry_out(commands.stop("a"), 10)
    cloud.carry_out(start, 11)
    assert [statuses(cloud, MANAGED, now) for now in (11, 12, 100)] == [["unready"], ["stopped"], []]
    assert [cloud.observe(MANAGED, now).inventory for now in (11, 12)] == [["a"], []]


def test_a_bad_version_and_a_place_that_does_not_exist_fail():
    cloud = Cloud(profile=FaultProfile(bad_versions={"v2"}))
    for start in commands.start("a"), replace(commands.start("b"), version="v2"), on("i-none", "c"):
        cloud.carry_out(start, 0)
    assert statuses(cloud, MANAGED, 20) == ["ready", "failed", "failed"]


def test_config_is_busy_while_it_changes():
    cloud, watched = Cloud(), replace(COUNTED, has_config=True)
    cloud.carry_out(commands.update({"engine.batch": 8}), 0)
    seen = [cloud.observe(watched, now).reports[-1] for now in (0, 5)]
    assert [(each.config, each.busy) for each in seen] == [({"engine": {"batch": 8}}, busy) for busy in (True, False)]


SHORTFALLS = {
    "sold out": ({"capacity": {"a10": 0}}, 0, "InsufficientInstanceCapacity"),
    "nearly sold out": ({"capacity": {"a10": 1}}, 1, "InsufficientInstanceCapacity"),
    "a passing shortage": ({"shortage": 1}, 0, "InsufficientInstanceCapacity"),
    "a partial fill": ({"partial_fill": 1}, 1, "InsufficientInstanceCapacity"),
    "a quota": ({"quota": 1}, 1, "InstanceLimitExceeded"),
}


@pytest.mark.parametrize(("profile", "got", "code"), SHORTFALLS.values(), ids=SHORTFALLS)
def test_a_launch_that_falls_short_says_so_and_a_repeat_adds_nothing(profile, got, code):
    cloud, launch = Cloud(profile=FaultProfile(**profile)), commands.launch({"a10": 2})
    *_, failed = first = cloud.carry_out(launch, 0)
    assert (failed.count, failed.code) == (2 - got, code)
    assert cloud.carry_out(launch, 1) == [replace(each, ts=1) for each in first]
    assert len(cloud.instances(1)) == got


def test_a_lost_reply_has_still_acted():
    cloud = Cloud(profile=FaultProfile(lost_reply=1))
    with pytest.raises(Unreachable):
        launched(cloud)
    assert statuses(cloud, POOL, 0) == ["pending"]


def test_a_drain_evicts_and_a_termination_may_fail():
    cloud = Cloud(profile=FaultProfile(failed_termination=1))
    cloud_id = launched(cloud)
    cloud.carry_out(on(cloud_id), 50)
    cloud.carry_out(commands.drain(cloud_id), 100)
    assert statuses(cloud, POOL, 105) + statuses(cloud, MANAGED, 105) == ["drained", "stopped"]
    assert cloud.carry_out(commands.terminate(cloud_id), 106)[0].type == "terminate.failed"
    cloud.profile.failed_termination = 0
    assert cloud.carry_out(commands.terminate(cloud_id), 107)[0].status == "terminated"
    assert cloud.observe(POOL, 107).inventory == []


def test_a_spot_instance_gets_notice_and_takes_its_replicas_with_it():
    cloud = Cloud(profile=FaultProfile(spot_lifetime_s=1000, notice_s=30))
    cloud.carry_out(on(launched(cloud, node_types={"a10": NodeType(resources={}, price=1, market="spot")})), 0)
    noticed_at = cloud.instances(0)[0].noticed_at
    assert statuses(cloud, POOL, noticed_at + 29) + statuses(cloud, MANAGED, noticed_at + 29) == [
        "interrupted",
        "ready",
    ]
    assert statuses(cloud, POOL, noticed_at + 31) + statuses(cloud, MANAGED, noticed_at + 31) == [
        "terminated",
        "stopped",
    ]


def test_use_counts_each_member_and_may_pass_what_the_instance_offers():
    cloud = Cloud()
    cloud_id = launched(cloud)
    members = [Place(role="decode", index=index, cloud_id=cloud_id) for index in (0, 1)]
    roles = {"decode": Role(count=2, resources={"gpu": 1})}
    cloud.carry_out(replace(commands.start("group"), roles=roles, placement=members), 0)
    cloud.carry_out(on(cloud_id, resources={"gpu": 0.5}), 0)
    assert cloud.used(cloud.instances(0)[0], 0) == {"gpu": 2.5}


def stormy_run(seed):
    run = Lockstep(Cloud(seed, FaultProfile(**STORM)))
    run.apply(POOL_SPEC)
    run.apply(APP_SPEC)
    run.run(300, step=2)
    return run


def test_the_seed_decides_everything():
    run = stormy_run(1)
    assert run.commands == stormy_run(1).commands != stormy_run(2).commands
    assert run.cloud.deployment("chat", "llm").config == {"batch": 8}


@pytest.mark.parametrize("written", ["shortage", "shortage=2", "shortage=nan", "shortage=-1", "quota=1", "=", ""])
def test_a_fault_that_is_not_one_is_refused(written):
    with pytest.raises(Refused, match=r"such as shortage=0\.3"):
        FaultProfile().add_fault(written)


@pytest.mark.slow
def test_the_command_runs_a_deployment_on_what_is_not_sold_out(kafka, redis, prefix, tmp_path):
    (tmp_path / "specs.yaml").write_text(f"{json.dumps(POOL_SPEC)}\n---\n{json.dumps(APP_SPEC)}")
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as setpoint:
        flags = "--boot", "200ms", "--start", "200ms", "--sold-out", "cheap", "--fault", "partial-fill=1"
        actuator = setpoint.start("actuate", "simulated", *flags)
        setpoint.serve().wait_for_output("joined the group")
        setpoint.run("apply", "-f", "specs.yaml")
        actuator.wait_until(lambda: actuator.output.count('"replica.start"') >= 3)
        lines = map(json.loads, actuator.output.splitlines())
        shapes = [line["shape"] for line in lines if line["event"] == "instance.launch"]
        assert shapes[0]["cheap"] == 3
        assert sum("dear" in shape for shape in shapes) > 1  # No launch of several was filled.
        assert actuator.stop() == 0
