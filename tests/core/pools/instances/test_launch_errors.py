"""Launch errors by request and node type (ray#65223), backoff, and launch slots."""

from itertools import pairwise, permutations

import pytest

from support.pools import DEAR, GPU, SMALL, Scripted

CPU = {"resources": {"cpu": 8}, "price": 0.3}


@pytest.fixture
def w():
    world = Scripted({"cpu": CPU, "small": SMALL})
    world.demand(({"cpu": 8}, 2), (GPU, 5))
    assert world.shapes() == [{"cpu": 2, "small": 5}]
    return world


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


@pytest.mark.parametrize("order", list(permutations([("cpu", 2), ("small", 1), ("small", 3)])))
def test_counts_add_up_in_a_group_and_no_group_hides_another(w, order):
    for node_type, count in order:
        w.fail(node_type, count=count)
    assert w.errors() == {(w.request(), "cpu"): 2, (w.request(), "small"): 4}
    assert w.states() == {"requested": 1}


def test_two_requests_for_one_type_fail_apart(w):
    w.demand(({"cpu": 8}, 2), (GPU, 8))
    w.fail("small", launch=1, count=2)
    w.fail("small", launch=0, count=1)
    assert w.errors() == {(w.request(1), "small"): 2, (w.request(0), "small"): 1}


@pytest.mark.parametrize("identity", [{}, {"id": "batch-1"}], ids=["by content", "by id"])
def test_a_redelivery_counts_once(w, identity):
    error = {"ts": w.epoch + w.t, "request_id": w.request(), "node_type": "small", "count": 2, "code": "X", **identity}
    for _ in range(3):
        w.step("launch.failed", **error)
    assert w.errors() == {(w.request(), "small"): 2}


def test_a_group_keeps_each_code_and_the_transitions_carry_them(w):
    w.fail("small", count=1, code="NoCapacity")
    w.fail("small", count=2, code="Quota", message="vCPU limit of 32")
    (error,) = w.state()["launch_errors"]
    assert (error["codes"], error["message"]) == (["NoCapacity", "Quota"], "vCPU limit of 32")
    moves = w.sent("instance.transition", to="allocation_failed")
    assert [move["code"] for move in moves] == ["NoCapacity", "Quota", "Quota"]


@pytest.mark.parametrize("count", [None, 3, 99])
def test_an_error_takes_only_those_still_awaited(w, count):
    w.fill(small=2)
    w.fail("small", count=count)
    assert w.errors() == {(w.request(), "small"): 3}
    assert w.states() == {"running": 2, "requested": 2}


def test_an_error_may_come_before_the_rest_of_a_partial_fill(w):
    w.fail("small", count=3)
    delivered = w.fill(small=2)
    assert [w.path(each) for each in delivered] == [["queued", "requested", "allocated", "running"]] * 2
    w.run(60)
    assert w.shapes()[1:] == [{"small": 3}]


@pytest.mark.parametrize("wrong", [{"request_id": "other"}, {"node_type": "tpu"}, {"count": 0}])
def test_an_error_about_nothing_awaited_harms_nothing(w, wrong):
    w.step("launch.failed", **{"request_id": w.request(), "node_type": "small", "code": "X"} | wrong)
    assert (w.states(), w.errors(), w.state()["backoffs"]) == ({"requested": 7}, {}, [])


def test_a_late_error_explains_a_time_out_and_leaves_the_retry_alone():
    w = Scripted({"small": SMALL}, request_timeout=100)
    w.demand((GPU, 2))
    w.run(170)
    assert w.times("instance.launch") == [1, 161]
    w.fail("small", launch=0, code="Quota")
    assert w.states() == {"requested": 2}
    assert [(each["count"], each["codes"]) for each in w.state()["launch_errors"]] == [(2, ["RequestTimeout", "Quota"])]


def test_an_instance_that_arrives_after_its_time_out_is_used():
    w = Scripted({"small": SMALL}, request_timeout=100)
    w.demand((GPU, 1))
    w.run(110)
    w.fill()
    w.run(1000, step=10)
    assert (w.shapes(), w.states()) == ([{"small": 1}], {"running": 1})


def test_an_instance_that_arrives_after_its_replacement_is_given_back():
    w = Scripted({"small": SMALL}, request_timeout=100)
    w.demand((GPU, 1))
    w.run(170)
    w.fill(launch=1)
    late = w.fill(launch=0)
    w.run(310, step=10)
    assert w.drained() == late


def test_a_late_instance_does_not_take_the_place_of_another_request():
    w = Scripted({"small": SMALL})
    w.demand((GPU, 1))
    w.demand((GPU, 2))
    w.fill(launch=1)
    w.fail("small", launch=0)
    assert (w.states(), w.errors()) == ({"running": 1}, {(w.request(0), "small"): 1})


def test_a_launch_that_the_actuator_refuses_fails_every_type(w):
    w.step("command.result", command=w.sent("instance.launch")[0]["id"], error="not on the allow-list")
    assert w.errors() == {(w.request(), "cpu"): 2, (w.request(), "small"): 5}


def test_backoff_doubles_with_each_request_up_to_half_an_hour_and_a_success_resets_it():
    w = Scripted({"small": SMALL}, request_timeout="1d")
    w.demand((GPU, 2))
    failed_at = []
    for _ in range(7):
        w.fail("small", count=1)
        failed_at.append(w.t)
        w.fail("small", count=1)
        w.run(1900, step=100)
    rests = [launched - failed for launched, failed in zip(w.times("instance.launch")[1:], failed_at, strict=True)]
    assert rests == [60, 120, 240, 480, 960, 1800, 1800]
    w.fill()
    w.demand((GPU, 3))
    w.fail("small")
    w.run(70)
    assert gaps(w.times("instance.launch"))[-1] == 61


def test_the_success_of_an_older_request_does_not_end_a_backoff():
    w = Scripted({"small": SMALL})
    w.demand((GPU, 1))
    w.demand((GPU, 2))
    w.fail("small", launch=1)
    w.fill(launch=0)
    assert len(w.shapes()) == 2
    assert "small (NoCapacity)" in w.pool_conditions()["WaitingForCapacity"]


def test_any_code_backs_a_type_off_and_the_next_gets_the_shortfall():
    """kubernetes-sigs/karpenter#2113"""
    w = Scripted({"small": SMALL, "dear": DEAR})
    w.demand((GPU, 3))
    w.fill(small=1)
    failed_at = w.t
    w.fail("small", code="NobodyListedThis")
    assert (w.shapes(), w.times("instance.launch")[1]) == ([{"small": 3}, {"dear": 2}], failed_at)
    w.fill()
    w.run(100)
    w.demand((GPU, 4))
    w.fail("small", code="NorThis")
    (backoff,) = w.state()["backoffs"]
    assert backoff["until"] - w.epoch == w.t - 1 + 120


def test_what_is_still_queued_fails_over_too():
    w = Scripted({"small": SMALL, "dear": DEAR}, max_concurrent_launches=10)
    w.demand((GPU, 30))
    w.fail("small")
    assert w.state()["node_types"]["small"]["states"] == {}
    assert w.state()["node_types"]["dear"]["states"] == {"requested": 9, "queued": 21}


def test_an_instance_that_dies_while_booting_backs_its_type_off():
    w = Scripted({"small": SMALL, "dear": DEAR})
    w.demand((GPU, 1))
    (cloud_id,) = w.fill(status="pending")
    w.report(cloud_id, "terminated")
    assert w.shapes() == [{"small": 1}, {"dear": 1}]


def test_launch_slots_are_refilled_as_instances_arrive():
    w = Scripted({"small": SMALL}, max_concurrent_launches=2)
    w.demand((GPU, 5))
    w.fill(status="pending", small=1)
    assert w.shapes() == [{"small": 2}, {"small": 1}]
    assert w.states() == {"allocated": 1, "requested": 2, "queued": 2}


@pytest.mark.parametrize("slots", [2, 10, 100])
def test_a_stuck_type_cannot_hold_every_launch_slot(slots):
    w = Scripted({"cpu": CPU, "small": SMALL}, max_concurrent_launches=slots, max_instances=500)
    w.demand((GPU, 200))
    w.demand(({"cpu": 8}, 1), requester="web")
    assert w.shapes()[1:] == [{"cpu": 1}]
    assert w.states()["requested"] <= slots
