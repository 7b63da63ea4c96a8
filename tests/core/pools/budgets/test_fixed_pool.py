"""Stories of a fixed pool and the apps that share it."""

import pytest

from setpoint_schemas import Refused
from setpoint_schemas.messages import BudgetGrant
from support.budgets import Fleet
from support.pools import SMALL, Hosted

EIGHT = {"capacity": {"gpu": 8}}
MANAGED = {"control": "replicas", "min_replicas": 3, "max_replicas": 3}


def gold_and_batch():
    fleet = Fleet(EIGHT, gold={"priority": 10}, batch={})
    assert fleet.want(gold=1, batch=9) == [1, 7]
    return fleet


def test_room_is_taken_back_before_it_is_given_whatever_the_borrowers_delay():
    slow = {"type": "ray", "target_ongoing_requests": 1, "upscale_delay_s": 0, "downscale_delay_s": 3600}
    fleet = Fleet(EIGHT, gold={"priority": 10}, batch={"policy": slow})
    fleet.want(60, gold=1, batch=9)
    fleet.want(gold=5)
    steps = [(each["app"], each["replicas"], each["reason"]) for each in fleet.sent(since=60)]
    assert steps == [("batch", 3, "budget"), ("gold", 5, "load")]
    cause = "the rest is held by gold/api (5 replicas, priority 10)"
    assert fleet.conditions("batch") == {"BudgetLimited": f"It wants 9 replicas, but pool gpu grants 3: {cause}."}
    assert fleet.want(gold=1, batch=9) == [1, 7]
    assert fleet.scales("batch")[-1]["reason"] == "budget"


def test_a_change_of_demand_is_told_only_to_those_whose_grant_changed():
    fleet = Fleet({"capacity": {"gpu": 9}}, gold={"priority": 10}, silver={"priority": 5}, batch={})
    fleet.want(gold=1, silver=2, batch=9)
    told = set()
    fleet.replay.loses = lambda message: isinstance(message, BudgetGrant) and told.add(message.app)
    assert fleet.want(gold=4, silver=2, batch=9) == [4, 2, 3]
    assert told == {"gold", "batch"}


def test_a_silent_pool_leaves_the_last_grant_standing_and_a_pin_still_works():
    fleet = gold_and_batch()
    fleet.replay.loses = lambda message: True
    assert fleet.want(600, gold=5, batch=9) == [1, 7]
    assert "has not answered" in fleet.conditions("gold")["BudgetLimited"]
    fleet.send("pin", app="gold", deployment="api", replicas=6)
    assert fleet.want(gold=5, batch=9) == [6, 7]
    fleet.replay.loses = lambda message: False
    assert fleet.want(gold=5, batch=9) == [6, 2]


def test_room_is_not_given_while_its_borrower_has_not_heard():
    fleet = gold_and_batch()
    fleet.replay.loses = lambda message: message.owner == "batch"
    assert fleet.want(600, gold=5, batch=9) == [1, 7]
    assert "being taken back from batch/api" in fleet.conditions("gold")["BudgetLimited"]


@pytest.mark.parametrize("lost", [["gpu"], ["batch"], ["gpu", "gold", "batch"]])
def test_a_loss_of_state_moves_nothing(lost):
    fleet = gold_and_batch()
    for name in lost:
        fleet.replay.lose_state(name)
    fleet.want(400)
    assert {(each["app"], each["replicas"]) for each in fleet.sent(since=10)} <= {("gold", 1), ("batch", 7)}
    assert fleet.want(gold=5, batch=9) == [5, 3]


def test_the_end_of_a_pin_stops_nothing_while_a_pool_that_lost_its_state_has_granted_nothing():
    fleet = gold_and_batch()
    for name in ("gpu", "gold", "batch"):
        fleet.replay.lose_state(name)
    for replicas in (6, None):
        fleet.want()
        fleet.send("pin", app="batch", deployment="api", replicas=replicas)
    fleet.want(120)
    assert [each["replicas"] for each in fleet.scales("batch", since=10)] == [6, 7]


def test_a_pin_at_the_count_that_was_refused_is_given_as_the_reason():
    fleet = gold_and_batch()
    fleet.send("pin", app="batch", deployment="api", replicas=9)
    fleet.want()
    assert [(each["replicas"], each["reason"]) for each in fleet.scales("batch", since=10)] == [(9, "pin")]


def test_two_that_already_run_too_much_each_shrink_once():
    fleet = Fleet(EIGHT, early={})
    fleet.running = {"early": 7, "late": 7}
    fleet.want(early=7)
    fleet.app("late")
    fleet.want(late=7)
    assert [[each["replicas"] for each in fleet.scales(app)] for app in ("early", "late")] == [[7, 4], [4]]


def test_lending_does_not_flap_under_a_load_that_wanders_and_resumes_when_it_settles():
    fleet = gold_and_batch()
    for step in range(120):
        assert fleet.want(30, gold=3 + step % 2 * 2) == [3 + step % 2 * 2]
    assert len(fleet.scales("batch", since=10)) <= 4
    assert fleet.want(30, gold=2, batch=9) == [2, 3]
    assert "must first stay free" in fleet.replay.status("gpu")["division"]["shares"][0]["reason"]
    assert fleet.want(120, gold=2, batch=9) == [2, 6]


OPERATORS_CHANGES = {
    "a higher priority": (lambda fleet: fleet.app("batch", priority=20), 7),
    "a lower priority of the other": (lambda fleet: fleet.app("gold", priority=-1), 7),
    "more capacity": (lambda fleet: fleet.pool(capacity={"gpu": 16}), 9),
    "a deletion": (lambda fleet: fleet.send("delete", app="gold"), 8),
}


@pytest.mark.parametrize(("change", "expected"), OPERATORS_CHANGES.values(), ids=OPERATORS_CHANGES)
def test_room_that_an_operator_frees_is_not_delayed_like_a_loan(change, expected):
    fleet = gold_and_batch()
    for load in (5, 3, 5, 3, 5):
        fleet.want(gold=load)
    change(fleet)
    assert fleet.want(batch=9) == [expected]


@pytest.mark.parametrize("heavy", ["a", "z"])
def test_weight_and_not_the_name_decides_who_gets_the_only_place(heavy):
    fleet = Fleet({"capacity": {"gpu": 1}}, m={"min_replicas": 0}, **{heavy: {"min_replicas": 0, "weight": 9}})
    assert fleet.want(m=1, **{heavy: 1}) == [0, 1]


def test_only_those_who_hold_the_resource_that_ran_out_are_named():
    both = {"resources": {"gpu": 1, "cpu": 1}}
    fleet = Fleet({"capacity": {"gpu": 8, "cpu": 100}}, web={"resources": {"cpu": 10}}, gold={}, batch=both)
    fleet.want(web=9, gold=1, batch=1)
    fleet.send("pin", app="gold", deployment="api", replicas=12)
    fleet.want()
    assert fleet.conditions("batch")["BudgetLimited"].endswith("the rest is held by gold/api (12 replicas, pinned).")


def test_a_deployment_that_moves_to_another_pool_gives_room_in_one_and_takes_it_in_the_other():
    fleet = Fleet(EIGHT, mover={}, stayer={})
    fleet.send("apply", spec={"pool": "other", **EIGHT})
    fleet.app("host", pool="other")
    assert fleet.want(mover=6, stayer=9, host=9) == [4, 4, 8]
    fleet.app("mover", pool="other")
    assert fleet.want(mover=6, stayer=9, host=9) == [4, 8, 4]


def test_a_pool_that_is_deleted_and_applied_again_does_not_give_room_that_is_still_held():
    fleet = gold_and_batch()
    fleet.send("delete", pool="gpu")
    fleet.want(5)
    fleet.pool(**EIGHT)
    fleet.want(100, gold=5, batch=9)
    assert [(each["app"], each["replicas"]) for each in fleet.sent(since=10)] == [("batch", 3), ("gold", 5)]


def test_a_rise_of_the_borrowers_own_load_is_not_delayed():
    fleet = gold_and_batch()
    for load in (5, 3, 5):
        fleet.want(gold=load)
    fleet.want(gold=1, batch=2)
    assert fleet.want(batch=6) == [6]


def test_replicas_that_move_from_an_elastic_pool_keep_their_instances_until_they_stop():
    s = Hosted({"small": SMALL}, idle_timeout=0)
    s.deploy(4)
    s.wait(120)
    s.apply({"pool": "fleet", **EIGHT})
    s.deploy(4, pool="fleet")
    s.wait(600)
    assert (s.fewest_ready["api"], s.fleet()) == (4, {})
    assert {stop.reason for stop in s.sent("replica.stop")} == {"pool_changed", "renumber"}


def test_a_share_whose_withdrawal_was_lost_is_freed():
    fleet = gold_and_batch()
    fleet.want(gold=5)
    fleet.replay.loses = lambda message: True
    fleet.send("delete", app="gold")
    fleet.want()
    fleet.replay.loses = lambda message: False
    assert fleet.want(130, batch=9) == [8]


def test_shadow_mode_takes_no_room_and_a_pool_in_it_holds_nobody():
    fleet = gold_and_batch()
    fleet.app("gold", priority=10, mode="shadow")
    assert fleet.want(gold=5, batch=9) == [1, 8]
    fleet.pool(**EIGHT, mode="shadow")
    assert fleet.want(batch=9) == [9]
    assert fleet.replay.status("gpu")["division"]["shares"][0]["granted"] == 8


def test_a_group_counts_all_its_members_and_starts_with_no_placement():
    roles = {"shard": {"count": 2, "resources": {"gpu": 1.5}}, "router": {"resources": {"cpu": 1}}}
    fleet = Fleet(EIGHT, group=MANAGED | {"roles": roles, "resources": {}})
    fleet.want()
    assert [each["placement"] for each in fleet.sent("replica.start")] == [[], []]


def test_the_capacity_follows_the_nodes_up_to_that_of_the_spec():
    fleet = Fleet({"node_selector": "gpu=h100", "capacity": {"gpu": 6}}, batch={})
    fleet.running = {"batch": 3}
    assert fleet.want(130, batch=9) == [None]
    assert "ActuatorSilent" in fleet.conditions("gpu")
    for reported, target in [({"gpu": 4, "cpu": 1}, 4), ({"gpu": 16}, 6), ({}, 0), ({"gpu": 2}, 2)]:
        fleet.send("capacity.observed", pool="gpu", capacity=reported)
        assert fleet.want(70, batch=9) == [target]


def test_a_misspelt_resource_shrinks_nothing_and_is_named():
    fleet = gold_and_batch()
    fleet.app("batch", resources={"gpus": 1})
    assert fleet.want(batch=9) == [7]
    assert "none of the resources that the pool counts (gpu)" in fleet.conditions("batch")["BudgetLimited"]


def test_a_pool_that_is_missing_limits_nothing_until_it_is_applied_and_its_grants_outlast_it():
    fleet = Fleet(None, batch={})
    assert fleet.want(batch=9) == [9]
    assert fleet.conditions("batch") == {"PoolMissing": "There is no pool named gpu, so no budget limits it."}
    fleet.pool(**EIGHT)
    assert fleet.want(70, batch=9) == [8]
    assert "PoolMissing" not in fleet.conditions("batch")
    fleet.send("delete", pool="gpu")
    assert fleet.want(70, batch=9) == [8]
    assert "deleted" in fleet.conditions("batch")["BudgetLimited"]
    assert "its last grant of 8 stands" in fleet.conditions("batch")["PoolMissing"]


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("apply", {"spec": {"pool": "gpu", **EIGHT, "max_instances": 3}}, "max_instances: a pool with `capacity`"),
        ("apply", {"spec": {"pool": "gpu", "capacity": {}}}, "capacity: name at least one resource"),
        (
            "apply",
            {"spec": {"pool": "gpu", "max_instances": 1, "node_types": {"a": {"resources": {}, "price": 1}}}},
            "delete it first",
        ),
        ("demand", {"pool": "gpu", "requester": "job", "bundles": []}, "only deployments"),
    ],
)
def test_what_a_fixed_pool_refuses(kind, fields, cause):
    with pytest.raises(Refused, match=cause):
        Fleet(EIGHT).send(kind, **fields)
