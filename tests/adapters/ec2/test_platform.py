"""The EC2 platform, against moto."""

import base64
import json
from pathlib import Path

import pytest

from setpoint_adapters.ec2 import api
from setpoint_adapters.ec2.instances import tags_of
from setpoint_adapters.ec2.platform import LISTING_LAG_S, open_ec2
from setpoint_schemas import Refused, decode_event, encode
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import WatchedPool
from setpoint_schemas.specs import NodeType
from support import commands
from support.ec2 import IMAGE
from support.servers import free_port

POLICY = Path(__file__).parents[3] / "deploy" / "iam-policy.json"
A10, L4 = "g5.xlarge", "g6.xlarge"


@pytest.fixture
def ec2(ec2):
    ec2.reset()
    return ec2


@pytest.fixture
def opened(ec2, prefix):
    """Each call stands for a new process, which remembers nothing."""
    return lambda installation=prefix: open_ec2(installation=installation, endpoint_url=ec2.url)


@pytest.fixture
async def platform(opened):
    async with opened() as platform:
        yield platform


def launch(shape, market="on_demand", template=None, **fields):
    def node_type(name):
        written = {"ImageId": IMAGE, "InstanceType": name} if template is None else template
        return NodeType(resources={"gpu": 1}, price=1, market=market, template=written)

    return commands.launch(shape, node_types={name: node_type(name) for name in shape}, **fields)


async def act(platform, command, now=0):
    return [decode_event(encode(event)) for event in await platform.carry_out(command, now)]


async def launched(platform, count=1, **fields):
    return [each.cloud_id for each in await act(platform, launch({A10: count}, **fields))]


async def states(platform, now=0):
    seen = await platform.observe(WatchedPool("gpu"), now)
    assert set(seen.inventory) == {each.cloud_id for each in seen.reports if each.status != "terminated"}
    return {each.cloud_id: each.status for each in seen.reports}


def failures(events):
    return [(each.node_type, each.count, each.code) for each in events if each.type == "launch.failed"]


async def test_an_instance_from_launch_to_termination(ec2, platform, prefix):
    [report] = await act(platform, launch({A10: 1}))
    assert (report.pool, report.node_type, report.request_id, report.status) == ("gpu", A10, "r1", "pending")
    assert await states(platform) == {report.cloud_id: "running"}
    assert [each.status for each in await act(platform, commands.drain(report.cloud_id))] == ["drained"]
    for _ in range(2):
        assert [each.status for each in await act(platform, commands.terminate(report.cloud_id))] == ["terminated"]
    assert await states(platform) == {report.cloud_id: "terminated"}
    assert ec2.states(prefix) == ["terminated"]


async def test_a_template_is_passed_on_but_cannot_forge_the_tags(ec2, platform, prefix):
    tags = [{"Key": "team", "Value": "a&b <c>"}, {"Key": "setpoint:pool", "Value": "other"}]
    tagging = [{"ResourceType": "instance", "Tags": tags}]
    template = {"ImageId": IMAGE, "InstanceType": L4, "UserData": "#!/bin/sh\n", "TagSpecifications": tagging}
    [cloud_id] = await launched(platform, template=template)
    assert base64.b64decode(ec2.calls[-1]["UserData"]) == b"#!/bin/sh\n"
    instance = ec2.instances(prefix)[cloud_id]
    assert instance["InstanceType"] == L4
    assert tags_of(instance).items() >= {"team": "a&b <c>", "setpoint:pool": "gpu", "setpoint:request": "r1"}.items()


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "not listed yet"])
async def test_a_repeated_launch_starts_nothing_twice(ec2, opened, platform, prefix, listed):
    command = launch({A10: 2, L4: 1})
    first = {each.cloud_id for each in await act(platform, command)}
    ec2.unlisted = set() if listed else first
    async with opened() as restarted:
        assert {each.cloud_id for each in await act(restarted, command)} == first
    ec2.unlisted = set()
    assert (len(first), ec2.instances(prefix).keys()) == (3, first)


async def test_a_launch_that_is_listed_in_part_is_no_shortfall(ec2, platform):
    first = await launched(platform, 3)
    ec2.unlisted = set(first[1:])
    assert await launched(platform, 3) == first


async def test_a_launch_whose_answer_was_lost_is_found_again(ec2, platform, prefix):
    ec2.lose_answers = True
    with pytest.raises(Unreachable, match="InternalError"):
        await launched(platform, 2)
    ec2.lose_answers = False
    assert set(await launched(platform, 2)) == ec2.instances(prefix).keys()
    assert ec2.states(prefix) == ["running", "running"]


async def test_a_partial_fill_fails_the_rest_once(ec2, platform, prefix):
    ec2.capacity[A10] = 2
    first = await act(platform, launch({A10: 5}))
    ec2.capacity[A10] = 9
    again = await act(platform, launch({A10: 5}))
    assert failures(first) == failures(again) == [(A10, 3, "InsufficientInstanceCapacity")]
    assert (first[-1].id, len(ec2.instances(prefix))) == (again[-1].id, 2)


async def test_each_node_type_fails_for_its_own_cause(ec2, platform):
    ec2.capacity[A10], ec2.errors[L4] = 0, "ACodeNobodyListed"
    events = await act(platform, launch({A10: 2, L4: 1, "p5.48xlarge": 1}))
    assert failures(events) == [(A10, None, "InsufficientInstanceCapacity"), (L4, None, "ACodeNobodyListed")]
    assert (events[0].id != events[1].id, events[2].status) == (True, "pending")


async def test_throttling_is_no_failure_and_spares_the_types_that_came(ec2, platform, prefix):
    ec2.errors[L4] = "RequestLimitExceeded"
    with pytest.raises(Unreachable, match="RequestLimitExceeded"):
        await act(platform, launch({A10: 1, L4: 1}))
    ec2.errors.clear()
    assert [each.node_type for each in await act(platform, launch({A10: 1, L4: 1}))] == [A10, L4]
    assert len(ec2.instances(prefix)) == 2


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({}, "needs InstanceType or LaunchTemplate"),
        ({"InstanceType": A10, "MaxCount": 99}, "Setpoint sets MaxCount itself"),
        ({"InstanceType": A10, "imageId": IMAGE}, "did you mean ImageId?"),
        ({"InstanceType": A10, "SecurityGroupIds": "sg-1"}, "SecurityGroupIds"),
        ({"InstanceType": A10, "TagSpecifications": {"team": "ml"}}, "TagSpecifications"),
        ({"InstanceType": A10, "UserData": ["#!/bin/sh"]}, "UserData"),
        ({"InstanceType": A10, "InstanceMarketOptions": {"MarketType": "spot"}}, "needs `market: spot`"),
    ],
)
async def test_a_wrong_template_fails_its_launch_with_the_cause(platform, template, message):
    [failed] = await act(platform, launch({A10: 1}, template=template))
    assert failed.code == "InvalidTemplate"
    assert message in failed.message


async def test_a_new_instance_counts_before_it_is_listed_but_not_for_ever(ec2, platform):
    [cloud_id] = ec2.unlisted = await launched(platform)
    assert await states(platform) == {cloud_id: "pending"}
    assert await states(platform, now=LISTING_LAG_S) == {}


async def test_an_instance_that_is_not_listed_yet_is_not_taken_for_terminated(ec2, opened, platform, prefix):
    [cloud_id] = ec2.unlisted = await launched(platform)
    async with opened() as restarted:
        for each in (platform, restarted):
            with pytest.raises(Unreachable, match=f"does not list {cloud_id} yet"):
                await act(each, commands.terminate(cloud_id))
        ec2.unlisted = set()
        await act(restarted, commands.terminate(cloud_id))
    assert ec2.states(prefix) == ["terminated"]


async def test_spot_is_asked_for_once_and_its_notice_is_reported(ec2, platform):
    doomed, spared = await launched(platform, 2, market="spot")
    assert ec2.calls[-1]["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"
    ec2.reclaiming = {doomed, "i-someone-elses"}
    assert await states(platform) == {doomed: "interrupted", spared: "running"}
    ec2.errors["DescribeSpotInstanceRequests"] = "UnauthorizedOperation"
    assert (await states(platform)).keys() == {doomed, spared}


async def test_a_stopped_instance_must_be_replaced(ec2, platform):
    [cloud_id] = await launched(platform)
    ec2.client.stop_instances(InstanceIds=[cloud_id])
    assert await states(platform) == {cloud_id: "interrupted"}


async def test_a_protected_instance_fails_to_terminate(ec2, platform):
    [cloud_id] = await launched(platform, template={"ImageId": IMAGE, "InstanceType": A10})
    ec2.client.modify_instance_attribute(InstanceId=cloud_id, DisableApiTermination={"Value": True})
    [failed] = await act(platform, commands.terminate(cloud_id))
    assert (failed.type, failed.code) == ("terminate.failed", "OperationNotPermitted")


async def test_every_page_is_read(ec2, opened, platform, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 5)
    ids = {cloud_id for number in range(11) for cloud_id in await launched(platform, request_id=f"r{number}")}
    ec2.calls.clear()
    async with opened() as restarted:
        assert (await states(restarted)).keys() == ids
    assert len(ec2.calls) == 3


async def test_it_sees_and_touches_only_the_pools_own(ec2, opened, platform, prefix):
    async with opened(f"{prefix}-staging") as staging:
        strangers = [*await launched(staging), *await launched(platform, pool="cpu")]
    strangers += [ec2.client.run_instances(ImageId=IMAGE, MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]]
    assert await states(platform) == {}
    for cloud_id in strangers:
        for command in (commands.drain(cloud_id), commands.terminate(cloud_id)):
            with pytest.raises(Refused, match="is not tagged for the pool gpu"):
                await act(platform, command)
    assert "TerminateInstances" not in {call["Action"] for call in ec2.calls}


async def test_the_other_zones_carry_on_in_one_zones_outage(ec2, platform):
    def in_zone(zone):
        placed = {"ImageId": IMAGE, "InstanceType": A10, "Placement": {"AvailabilityZone": f"us-east-1{zone}"}}
        return {"template": placed, "request_id": f"r{len(ec2.calls)}"}

    [lost], [old] = await launched(platform, **in_zone("a")), await launched(platform, **in_zone("b"))
    assert len(await states(platform)) == 2
    ec2.in_outage = {lost}
    [new] = await launched(platform, **in_zone("c"))
    assert [each.status for each in await act(platform, commands.terminate(old))] == ["terminated"]
    seen = await platform.observe(WatchedPool("gpu"), 0)
    assert {each.cloud_id: each.status for each in seen.reports} == {old: "terminated", new: "running"}
    assert (seen.inventory, "InternalError" in seen.error) == (None, True)


async def test_a_used_token_is_no_fault_of_the_node_type(ec2, platform):
    ec2.errors[A10] = "IdempotentInstanceTerminated"
    assert await act(platform, launch({A10: 1})) == []


@pytest.mark.parametrize("cause", ["InvalidIdentityToken", "No such file"])
async def test_a_failed_refresh_of_credentials_is_no_fault_of_the_node_type(ec2, opened, monkeypatch, tmp_path, cause):
    if cause == "InvalidIdentityToken":
        (tmp_path / "token").write_text("expired")
    ec2.errors["AssumeRoleWithWebIdentity"] = cause
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", ec2.url)
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/setpoint")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    async with opened() as platform:
        with pytest.raises(Unreachable, match=cause):
            await launched(platform)


async def test_a_listing_that_fails_is_not_an_empty_one(ec2, platform):
    ec2.errors["DescribeInstances"] = "UnauthorizedOperation"
    with pytest.raises(api.Declined, match="UnauthorizedOperation"):
        await states(platform)
    async with open_ec2(installation="setpoint", endpoint_url=f"http://127.0.0.1:{free_port()}") as away:
        with pytest.raises(Unreachable, match=r"EC2 at http://127\.0\.0\.1"):
            await states(away)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("AWS_ACCESS_KEY_ID", None, "found no AWS credentials"),
        ("AWS_DEFAULT_REGION", None, "found no AWS region"),
        ("AWS_PROFILE", "absent", r"profile \(absent\) could not be found"),
    ],
)
async def test_what_is_missing_at_the_start_is_named(opened, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value) if value else monkeypatch.delenv(variable)
    with pytest.raises(Refused, match=message):
        await opened().__aenter__()


async def test_the_region_may_come_from_the_variable_that_eks_sets(opened, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    async with opened() as platform:
        assert len(await launched(platform)) == 1


async def test_the_iam_policy_allows_the_calls_that_are_made_and_no_others(ec2, opened):
    async with opened("setpoint") as platform:
        [cloud_id] = await launched(platform, market="spot")
        await states(platform)
        await act(platform, commands.terminate(cloud_id))
    made = {f"ec2:{call['Action']}" for call in ec2.calls}
    implied_by_a_launch = {"ec2:CreateTags", "iam:PassRole"}
    allowed, required_tags = set(), {}
    for statement in json.loads(POLICY.read_text())["Statement"]:
        actions = [statement["Action"]] if isinstance(statement["Action"], str) else statement["Action"]
        allowed.update(actions)
        for key, value in statement.get("Condition", {}).get("StringEquals", {}).items():
            if key.startswith(("aws:RequestTag/", "aws:ResourceTag/")):
                required_tags[statement["Action"]] = key.partition("/")[2], value
    assert allowed == made | implied_by_a_launch
    assert required_tags.keys() == {"ec2:RunInstances", "ec2:TerminateInstances"}
    assert set(required_tags.values()) <= tags_of(ec2.instances("setpoint")[cloud_id]).items()
