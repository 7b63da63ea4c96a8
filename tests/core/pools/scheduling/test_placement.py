"""An app and its pool on the simulated cloud: places, groups, spot, and faults on either side."""

from collections import Counter

import msgspec
import pytest

from setpoint.console.overview import rows_of
from setpoint.storage.summaries import summarize
from setpoint_adapters.simulated import FaultProfile
from setpoint_schemas.status import AppStatus
from support.pools import DEAR, GPU, LARGE, SMALL, SPOT, Hosted, Scripted

ROLES = {"prefill": {"count": 2, "resources": GPU}, "decode": {"count": 1, "resources": GPU}}


def serving(replicas, node_types=None, **spec):
    s = Hosted(node_types or {"small": SMALL})
    s.deploy(replicas, **spec)
    s.wait(120)
    assert s.ready() == replicas
    return s


def need(resources):
    return {"role": None, "count": 1, "resources": resources}


def markets(s):
    return Counter(host.spec.market for replica in s.replicas() for host in replica.hosts)


def reclaim(s, node_type):
    for instance in s.instances():
        if instance.node_type == node_type:
            instance.interrupt(s.now, 120)


def test_a_replica_starts_only_on_a_running_instance():
    s = serving(5, resources={"gpu": 0.5})
    assert s.fleet() == {"small": 3}
    assert all(host.running_at <= replica.start_command.ts for replica in s.replicas() for host in replica.hosts)


def test_both_kinds_of_control_and_a_requester_share_one_instance():
    s = Hosted({"small": SMALL, "large": LARGE})
    s.send("demand", pool="gpu", requester="batch", bundles=[{"resources": GPU, "count": 7}])
    s.wait(5)
    s.deploy(1, resources={"gpu": 0.5})
    s.deploy(2, "counted", control="count", resources={"gpu": 0.25}, initial_replicas=2)
    s.wait(120)
    assert (s.fleet(), s.state()["fact"]["used"]) == ({"large": 1}, {"gpu": 8})
    s.send("delete", app="shop")
    s.wait(30)
    assert s.state()["fact"]["used"] == {"gpu": 7}


def test_a_stopping_replica_keeps_its_room():
    s = Hosted({"small": SMALL}, FaultProfile(stop_s=(100, 100)), max_instances=1)
    s.deploy(1, version="v1", rollout={"max_surge": 0, "max_unavailable": 1})
    s.wait(60)
    s.deploy(0)
    s.deploy(1, "other")
    s.wait(90)
    assert s.replicas("other") == []
    s.wait(60)
    assert s.ready("other") == 1


def test_a_managed_replica_keeps_off_an_instance_with_unknown_work():
    s = Hosted({"small": SMALL})
    s.send("instance.status", pool="gpu", cloud_id="i-stranger", node_type="small", status="running")
    s.deploy(1)
    s.run(1)
    assert (s.sent("replica.start"), s.launched()) == ([], {"small": 1})


def test_an_app_may_be_applied_before_its_pool():
    s = Hosted({"small": SMALL})
    s.deploy(2, pool="later")
    s.wait(60)
    (condition,) = s.replay.status("shop")["deployments"]["api"]["conditions"]
    assert "pool later has not answered" in condition["message"]
    s.apply({"pool": "later", "max_instances": 5, "node_types": {"small": SMALL}})
    s.wait(90)
    assert s.ready() == 2


@pytest.mark.parametrize("limit", [{"max_instances": 8}, {"max_hourly_cost": 8}])
def test_nothing_is_bought_for_part_of_a_group(limit):
    s = Hosted({"small": SMALL}, **limit)
    s.deploy(3, roles=ROLES, resources={})
    s.wait(120)
    assert (s.ready(), s.launched()) == (2, {"small": 6})
    s.deploy(2, "single")
    s.wait(120)
    assert s.ready("single") == 2


def test_a_group_with_a_member_that_fits_nothing_holds_no_room():
    s = Hosted({"small": SMALL})
    s.deploy(1, roles=ROLES | {"huge": {"resources": {"gpu": 2}}}, resources={})
    s.wait(30)
    assert (s.launched(), list(s.pool_conditions())) == ({}, ["Infeasible"])


def test_a_partly_filled_group_keeps_what_came_and_fails_over_for_the_rest():
    s = Hosted({"small": SMALL, "dear": DEAR}, FaultProfile(capacity={"small": 2}))
    s.deploy(1, roles=ROLES, resources={})
    s.wait(120)
    assert (s.ready(), s.fleet()) == (1, {"small": 2, "dear": 1})


def test_a_member_that_needs_nothing_goes_with_its_group():
    s = serving(2, roles={"a-router": {}, "worker": {"resources": GPU}}, resources={})
    assert s.fleet() == {"small": 2}
    assert [len({host.cloud_id for host in replica.hosts}) for replica in s.replicas()] == [1, 1]


def test_a_group_that_loses_one_instance_is_replaced_on_the_others_and_one_more():
    s = serving(1, roles=ROLES, resources={})
    s.instances()[0].end(s.now)
    s.wait(600)
    assert (s.ready(), s.fleet(), len(s.sent("replica.start"))) == (1, {"small": 3}, 2)


def test_spot_has_a_base_on_demand_and_cover_until_it_is_ready():
    s = Hosted({"small": SMALL, "spot": SPOT}, FaultProfile(capacity={"spot": 1}))
    s.deploy(4, spot={"base_on_demand": 1})
    s.wait(200)
    assert markets(s) == {"on_demand": 3, "spot": 1}
    s.cloud.profile.capacity = {}
    s.wait(900)
    assert (s.fleet(), s.fewest_ready["api"]) == ({"small": 1, "spot": 3}, 4)


def test_on_a_notice_replicas_serve_until_their_replacements_are_ready():
    s = serving(3, {"spot": SPOT, "other": SPOT | {"price": 0.4}}, spot={"fallback": False})
    reclaim(s, "spot")
    noticed_at = s.now
    s.wait(110)
    assert s.sent("instance.launch")[1].ts == noticed_at
    assert (s.fleet(), s.fewest_ready["api"]) == ({"other": 3}, 3)


def test_a_replica_whose_instance_goes_first_is_not_a_failed_version():
    s = serving(3, {"spot": SPOT}, spot={"fallback": False})
    s.cloud.profile.boot_s = (200, 200)
    reclaim(s, "spot")
    s.wait(400)
    assert (s.ready(), s.replay.status("shop")["deployments"]["api"]["conditions"]) == (3, [])


def test_a_fleet_does_not_flap_back_into_a_reclaimed_type():
    """aws/karpenter-provider-aws#5250"""
    s = serving(4, {"small": SMALL, "spot": SPOT}, spot={})
    s.wait(400)
    starts, bought = len(s.sent("replica.start")), s.launched()["spot"]
    reclaim(s, "spot")
    s.wait(1790, step=10)
    assert (len(s.sent("replica.start")) - starts, s.launched()["spot"] - bought) == (4, 0)
    assert (markets(s), s.fewest_ready["api"]) == ({"on_demand": 4}, 4)
    s.wait(200)
    assert markets(s) == {"spot": 4}


@pytest.mark.parametrize("node_types", [{"spot": SPOT}, {"spot": SPOT, "small": SMALL}], ids=["none", "sold out"])
def test_with_no_cover_to_be_had_a_reclaimed_type_is_better_than_nothing(node_types):
    s = Hosted(node_types, FaultProfile(capacity={"small": 0}))
    s.deploy(2, spot={})
    s.wait(120)
    reclaim(s, "spot")
    s.wait(300)
    assert (s.ready(), markets(s)) == (2, {"spot": 2})


def test_a_launch_whose_reply_is_lost_before_a_crash_is_not_made_twice():
    """kubernetes-sigs/karpenter#1448"""
    s = Hosted({"small": SMALL}, FaultProfile(lost_reply=1))
    s.deploy(1)
    s.run(2)
    s.down = True
    s.run(8)
    s.replay.restart()
    s.down, s.cloud.profile.lost_reply = False, 0
    s.wait(900, step=10)
    assert (s.launched(), list(s.state()["cloud_ids"])) == ({"small": 1}, [each.cloud_id for each in s.instances()])


@pytest.mark.parametrize("lost", ["claims", "placements", "demand"])
def test_lost_messages_are_made_up_for(lost):
    s = Hosted({"small": SMALL}, idle_timeout=30)
    for replicas in (3, 1, 0):
        s.replay.loses = lambda message: message.type == lost
        s.deploy(replicas)
        s.deploy(replicas, "counted", control="count", initial_replicas=replicas)
        s.wait(70)
        s.replay.loses = lambda message: False
        s.wait(200)
        assert (s.ready(), s.fleet().total()) == (replicas, 2 * replicas)
    assert (s.launched(), len(s.sent("replica.start"))) == ({"small": 6}, 3)


def test_a_page_whose_closing_was_never_heard_is_asked_about():
    s = serving(2)
    s.replay.loses = lambda message: message.type == "claims"
    s.deploy(0)
    s.wait(300)
    assert s.fleet() == {"small": 2}
    s.replay.loses = lambda message: False
    s.wait(500)
    assert s.fleet() == {}


def test_the_room_of_an_app_that_went_without_a_word_is_given_back_after_a_day():
    w = Scripted({"small": SMALL})
    w.step("claims", app="a", deployment="d", page=1, seq=1, needs=[need(GPU)], claims={"r": {}})
    w.fill()
    w.run(23 * 3600, step=3600)
    assert w.drained() == []
    w.run(3 * 3600, step=3600)
    assert w.drained() == ["i-1"]


def test_an_instance_with_more_adopted_replicas_than_can_be_counted_is_full_until_they_go():
    vast = {"memory": 1e13}
    w = Scripted({"small": SMALL | {"resources": vast}})
    w.report("i-a", "running", busy=False)
    for seq, replicas in enumerate(("abc", "a", "")):
        claims = {name: {"cloud_ids": ["i-a"]} for name in replicas}
        w.step("claims", app="a", deployment="d", page=1, seq=seq, needs=[need(vast)], claims=claims)
        assert (w.state()["fact"]["used"].get("memory", 0) >= 1e13) == bool(replicas)


@pytest.mark.parametrize(
    ("settings", "deleted", "cause"),
    [
        ({}, False, "instances are on their way"),
        ({"max_instances": 1}, False, "max_instances (1) is reached"),
        ({"mode": "shadow"}, False, "it is in shadow mode"),
        ({}, True, "it was deleted"),
    ],
)
def test_only_a_wait_for_a_boot_is_routine(settings, deleted, cause):
    s = Hosted({"small": SMALL}, **settings)
    s.deploy(2)
    s.wait(10)
    if deleted:
        s.send("delete", pool="gpu")
        s.wait(70)
    status = s.replay.status("shop")
    (condition,) = status["conditions"]
    assert f"pool gpu: {cause}" in condition["message"]
    assert condition.get("routine", False) == ("on their way" in cause)
    (row,) = rows_of(summarize(msgspec.convert(status, AppStatus)))
    assert row.state == ("scaling" if "on their way" in cause else "attention")


def test_a_restart_at_every_step_changes_no_command():
    def story(each_step):
        s = Hosted(
            {"small": SMALL, "large": LARGE, "spot": SPOT}, FaultProfile(shortage=0.3, spot_lifetime_s=200), seed=3
        )
        for replicas in (9, 2):
            s.deploy(replicas, spot={"base_on_demand": 2})
            s.run(500, lambda: each_step(s.replay), step=10)
        return s.commands

    assert story(lambda replay: replay.restart()) == story(lambda replay: None)


@pytest.mark.parametrize("owners", [["gpu"], ["shop"], ["gpu", "shop"]], ids=" and ".join)
def test_lost_state_moves_nothing_and_the_room_is_still_known(owners):
    s = serving(7, {"small": SMALL, "large": LARGE})
    before = len(s.commands)
    for owner in owners:
        s.replay.lose_state(owner)
    s.wait(1200, step=10)
    assert {command.type for command in s.commands[before:]} <= {"scale", "instance.transition"}
    s.deploy(9)
    s.wait(120)
    assert (s.ready(), s.fleet()) == (9, {"large": 1, "small": 1})


def test_claims_of_a_large_fleet_travel_in_pages_and_a_change_costs_one():
    s = serving(200, {"large": LARGE}, resources={"gpu": 0.1})
    pages = []
    s.replay.loses = lambda message: message.type == "claims" and pages.append(len(message.claims))
    s.wait(60)
    assert sorted(pages) == [8, 64, 64, 64]
    s.wait(5)
    pages.clear()
    s.deploy(201)
    s.wait(5)
    assert pages == [9]
