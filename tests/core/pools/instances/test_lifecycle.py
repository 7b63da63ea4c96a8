"""One instance from launch to termination: time-outs, drains, lowered limits, adoption and inventories."""

from itertools import pairwise
from pathlib import Path
from typing import get_args

import pytest

from setpoint.core.pools.state.lifecycle import FINAL, MOVES, TIMEOUTS
from setpoint_schemas.values import InstanceState
from support.pools import DEAR, GPU, SMALL, SPOT, Scripted

DOCS = Path(__file__).parents[4] / "docs" / "pools.md"
LAUNCHED = ["queued", "requested", "allocated", "running"]


def running(count=1, **settings):
    w = Scripted({"small": SMALL}, **settings)
    w.demand((GPU, count))
    w.fill()
    return w


def inventory(w, *ids, **paging):
    w.step("inventory", ids=ids, **paging)


def diagram():
    causes = {}
    for (state, cause), after in MOVES.items():
        causes.setdefault((state, after), []).append(cause)
    arrows = [f"{state} --> {after}: {', '.join(labels)}" for (state, after), labels in causes.items()]
    lines = ["stateDiagram-v2", "[*] --> queued: wanted", "[*] --> allocated: adopted", *arrows]
    return "```mermaid\n" + "\n    ".join(lines) + "\n```"


def test_the_diagram_in_the_docs_is_the_table():
    assert diagram() in DOCS.read_text(), f"docs/pools.md should have:\n{diagram()}"


def test_every_wait_for_the_cloud_has_a_time_out_and_can_end_in_terminated():
    waiting = set(get_args(InstanceState)) - FINAL - {"queued", "running"}
    assert set(TIMEOUTS) == waiting
    assert all((state, "timeout") in MOVES or (state, "retry") in MOVES for state in waiting)
    assert all(MOVES[state, "gone"] == "terminated" for state in waiting)


def test_an_idle_instance_is_drained_then_terminated():
    w = running(idle_timeout=60)
    idle_at = w.t
    w.demand()
    w.run(70)
    w.report("i-1", "drained")
    w.report("i-1", "terminated")
    assert w.path("i-1") == [*LAUNCHED, "draining", "terminating", "terminated"]
    assert w.times("instance.drain", reason="idle") == [idle_at + 60]
    assert (w.terminated(), w.states()) == (["i-1"], {})


def test_demand_that_returns_in_time_keeps_the_instance():
    w = running(idle_timeout=60)
    for _ in range(3):
        w.demand()
        w.run(50)
        w.demand((GPU, 1))
    assert (w.drained(), len(w.shapes())) == ([], 1)


def test_the_idle_time_counts_from_the_end_of_busy():
    w = running(idle_timeout=60)
    w.report("i-1", "running", busy=True)
    w.demand()
    w.run(200, step=10)
    w.report("i-1", "running")
    idle_at = w.t
    w.report("i-1", "running", busy=False)
    w.run(70)
    assert w.times("instance.drain") == [idle_at + 60]


def test_a_minimum_is_launched_kept_and_restored():
    w = Scripted({"small": SMALL | {"min": 2}})
    w.fill()
    w.run(1000, step=10)
    w.report("i-1", "terminated")
    assert (w.shapes(), w.drained()) == ([{"small": 2}, {"small": 1}], [])


def test_a_drain_and_a_termination_that_get_no_answer_time_out():
    w = running(idle_timeout=0, drain_timeout=30, terminate_timeout=100)
    began = w.t
    w.demand()
    w.run(140)
    assert w.times("instance.terminate") == [began + 30, began + 130]
    assert w.path("i-1")[4:] == ["draining", "terminating", "termination_failed", "terminating"]


def test_a_failed_termination_is_tried_again_ever_more_slowly_and_shows():
    w = running(idle_timeout=0, drain_timeout=0)
    w.demand()
    waits = []
    for _ in range(7):
        failed_at = w.t
        w.step("terminate.failed", cloud_id="i-1", code="Protected")
        w.run(305, step=5)
        waits.append(w.times("instance.terminate", since=failed_at)[0] - failed_at)
        w.t = failed_at + 305
    assert waits[:2] == [10, 20]
    assert waits[-1] == 300
    assert "i-1 (Protected)" in w.pool_conditions()["CommandFailed"]
    w.report("i-1", "terminated")
    assert (w.states(), w.pool_conditions()) == ({}, {})


def test_an_instance_that_never_boots_is_terminated_and_replaced():
    w = Scripted({"small": SMALL, "dear": DEAR}, boot_timeout=100)
    w.demand((GPU, 1))
    w.fill(status="pending")
    w.run(110)
    assert (w.drained(), w.terminated(), w.shapes()[1:]) == ([], ["i-1"], [{"dear": 1}])
    assert w.state()["launch_errors"][0]["codes"] == ["BootTimeout"]


def test_a_drain_outlives_a_restart_and_its_instance_is_not_counted_on():
    """kubernetes/autoscaler#3949"""
    w = running(3, idle_timeout=0)
    began = w.t
    w.demand((GPU, 2))
    w.run(100)
    w.replay.restart()
    w.demand((GPU, 4))
    w.run(210)
    assert w.shapes() == [{"small": 3}, {"small": 2}]
    assert w.times("instance.terminate") == [began + 300]


def bring_to(state):
    """A pool in which `i-1` is in that state, beside `i-busy`."""
    w = Scripted({"small": SMALL}, idle_timeout=0)
    w.report("i-busy", "running")
    w.demand((GPU, 2))
    steps = {
        "allocated": lambda: w.fill(status="pending"),
        "running": lambda: w.report("i-1", "running"),
        "draining": w.demand,
        "terminating": lambda: w.report("i-1", "drained"),
        "termination_failed": lambda: w.step("terminate.failed", cloud_id="i-1", code="X"),
    }
    for step in steps.values():
        if w.sent("instance.transition")[-1]["to"] != state:
            step()
    assert w.sent("instance.transition")[-1]["to"] == state
    return w


@pytest.mark.parametrize("state", [*TIMEOUTS, "running"])
@pytest.mark.parametrize("status", ["pending", "running", "interrupted", "drained", "terminated"])
def test_any_report_in_any_state_harms_only_its_own_instance(state, status):
    w = bring_to(state)
    w.report("i-1", status, request_id=w.request())
    assert w.path("i-busy") == ["allocated", "running"]
    path = w.path("i-1")
    assert set(pairwise(path)) <= {(before, after) for (before, _), after in MOVES.items()}
    assert (path[-1] == "terminated") == (status == "terminated")


def test_a_stale_listing_does_not_revive_a_terminated_instance():
    w = running()
    w.report("i-1", "terminated")
    w.report("i-1", "running", request_id=w.request(0))
    assert w.states() == {"requested": 1}


@pytest.mark.parametrize(
    ("node_type", "settings"), [({}, {"max_instances": 1}), ({"max": 1}, {}), ({}, {"max_hourly_cost": 1.5})]
)
def test_a_lowered_limit_takes_those_not_yet_running_first_and_without_a_drain(node_type, settings):
    w = Scripted({"small": SMALL}, max_concurrent_launches=1)
    w.demand((GPU, 4))
    w.fill()
    w.fill(status="pending")
    assert w.states() == {"running": 1, "allocated": 1, "requested": 1, "queued": 1}
    w.pool({"small": SMALL | node_type}, **settings)
    assert w.terminated() == ["i-2"]
    w.fill(status="pending")
    assert (w.terminated(), w.drained(), w.states()) == (["i-2", "i-3"], [], {"running": 1, "terminating": 2})


def test_a_lowered_limit_drains_the_idle_before_the_busy():
    w = running(3)
    w.report("i-2", "running", busy=True)
    w.pool({"small": SMALL}, max_instances=1)
    assert sorted(w.drained()) == ["i-1", "i-3"]


def test_a_type_that_leaves_the_spec_is_drained_and_replaced():
    w = running()
    w.pool({"dear": DEAR})
    assert (w.drained(), w.shapes()[1:]) == (["i-1"], [{"dear": 1}])


def test_a_stranger_counts_as_room_and_against_limits_but_is_never_ended():
    w = Scripted({"small": SMALL}, max_instances=3)
    w.report("i-a", "running")
    w.report("i-b", "running", "unheard-of")
    w.demand((GPU, 3))
    assert w.shapes() == [{"small": 1}]
    w.fill()
    w.demand()
    w.report("i-a", "drained")
    w.run(2000, step=50)
    assert {*w.drained(), *w.terminated()} == {"i-1"}


def test_a_stranger_that_boots_too_slowly_is_not_waited_for_nor_ended():
    w = Scripted({"small": SMALL}, boot_timeout=100)
    w.report("i-a", "pending")
    w.demand((GPU, 1))
    assert w.shapes() == []
    w.run(110)
    assert (w.shapes(), w.terminated()) == ([{"small": 1}], [])
    w.report("i-a", "running")
    w.demand((GPU, 2))
    assert len(w.shapes()) == 1


def test_a_stranger_that_turns_out_to_be_ours_is_counted_once():
    w = Scripted({"small": SMALL})
    w.demand((GPU, 1))
    w.report("i-1", "pending")
    w.report("i-1", "running", request_id=w.request())
    assert w.states() == {"running": 1}
    w.demand()
    w.run(310, step=10)
    assert w.drained() == ["i-1"]


def test_a_stranger_that_was_said_to_be_busy_stays_so_when_it_turns_out_to_be_ours():
    w = Scripted({"small": SMALL})
    w.report("i-1", "running", busy=True)
    w.report("i-1", "running", request_id="earlier")
    w.run(310, step=10)
    assert w.drained() == []


def test_a_stranger_that_its_owner_drained_is_no_room_until_it_runs_again():
    w = Scripted({"small": SMALL})
    w.report("i-a", "running")
    w.report("i-a", "drained")
    w.demand((GPU, 1))
    assert w.shapes() == [{"small": 1}]
    w.report("i-a", "running")
    w.demand((GPU, 2))
    assert (w.shapes(), w.terminated()) == ([{"small": 1}], [])


def test_inventories_that_were_taken_before_a_report_do_not_end_its_instance():
    w = running()
    for age_s in (20, 10):
        inventory(w, ts=w.epoch + w.t - age_s)
    assert w.states() == {"running": 1}


def test_an_instance_is_gone_when_two_inventories_in_a_row_miss_it():
    w = running(2)
    for ids in (["i-1"], ["i-1", "i-2"], ["i-1"]):
        inventory(w, *ids)
    assert w.states() == {"running": 2}
    inventory(w, "i-1")
    assert w.sent("instance.transition", to="terminated", reason="vanished")[0]["cloud_id"] == "i-2"
    assert w.shapes()[1:] == [{"small": 1}]


def test_an_inventory_counts_only_once_all_its_pages_are_in():
    w = running(2)
    for _ in range(3):
        inventory(w, "i-1", page=0, pages=2)
    for _ in range(2):
        ts = w.epoch + w.t
        inventory(w, "i-2", page=1, pages=2, ts=ts)
        inventory(w, "i-1", page=0, pages=2, ts=ts)
    assert w.states() == {"running": 2}


def test_while_inventories_have_stopped_nothing_times_out_and_no_type_is_blamed():
    w = Scripted({"small": SMALL})
    inventory(w)
    w.demand((GPU, 1))
    w.run(3600, step=60)
    assert (w.states(), list(w.pool_conditions())) == ({"requested": 1}, ["ActuatorSilent"])
    inventory(w)
    w.run(35)
    assert (len(w.shapes()), w.state()["backoffs"], w.pool_conditions()) == (2, [], {})


def test_a_launch_that_no_actuator_answers_is_pointed_out():
    w = Scripted({"small": SMALL})
    w.run(1000, step=100)
    w.demand((GPU, 1))
    assert w.pool_conditions() == {}
    w.run(130, step=10)
    assert "No actuator has answered" in w.pool_conditions()["ActuatorSilent"]
    w.fail("small")
    assert "ActuatorSilent" not in w.pool_conditions()


def test_after_its_state_is_lost_a_pool_buys_nothing_until_it_knows_all_that_is_listed():
    w = running(2)
    w.replay.lose_state("gpu")
    w.demand((GPU, 3))
    inventory(w, "i-1", "i-2")
    for cloud_id in ("i-1", "i-2"):
        w.report(cloud_id, "running", request_id=w.request(0))
    inventory(w, "i-1", "i-2")
    assert (w.shapes(), w.drained()) == ([{"small": 2}, {"small": 1}], [])
    assert w.request(0) != w.request(1)


def test_a_repeated_notice_or_a_wave_of_them_is_one_failure():
    w = Scripted({"spot": SPOT, "small": SMALL})
    w.demand((GPU, 2))
    w.fill()
    w.report("i-1", "interrupted", "spot")
    w.report("i-2", "interrupted", "spot")
    first = w.state()["backoffs"]
    w.run(100, lambda: w.report("i-1", "interrupted", "spot"), step=10)
    assert [each["failures"] for each in first] == [1]
    assert w.state()["backoffs"] == [first[0] | {"until": None}]
    assert w.shapes() == [{"spot": 2}, {"small": 1}, {"small": 1}]


@pytest.mark.parametrize(("replaced", "drained_after_s"), [(True, 61), (False, 300)])
def test_work_that_others_place_is_not_drained_on_a_notice_before_it_has_somewhere_to_go(replaced, drained_after_s):
    w = Scripted({"spot": SPOT, "small": SMALL})
    w.demand((GPU, 1))
    w.fill()
    noticed_at = w.t
    w.report("i-1", "interrupted", "spot")
    w.run(60, step=10)
    w.fill(status="running" if replaced else "pending")
    w.run(300, step=10)
    assert w.times("instance.drain") == [noticed_at + drained_after_s]


def test_a_reclaimed_type_is_a_last_resort_once_its_backoff_ends():
    w = Scripted({"spot": SPOT, "small": SMALL})
    w.demand((GPU, 1, "spot"))
    w.fill()
    w.report("i-1", "interrupted", "spot")
    w.run(70)
    w.demand((GPU, 1), requester="any")
    assert w.shapes() == [{"spot": 1}, {"spot": 1}, {"small": 1}]


def test_a_deleted_pool_ends_what_it_started_even_on_its_way_and_is_then_forgotten():
    w = Scripted({"small": SMALL})
    w.report("i-stranger", "running", busy=False)
    w.demand((GPU, 3))
    w.fill(small=1)
    w.step("delete")
    w.fill(small=1)
    w.report("i-1", "drained")
    assert (w.drained(), w.terminated()) == (["i-1"], ["i-2", "i-1"])
    w.report("i-1", "terminated")
    assert w.state()["deleting"]
    w.report("i-2", "terminated")
    with pytest.raises(ValueError, match="no app or pool named gpu"):
        w.state()


def test_a_deleted_pool_that_lost_its_state_is_not_forgotten_while_its_actuator_is_away():
    w = running()
    w.step("delete")
    w.replay.lose_state("gpu")
    w.run(1000, step=100)
    assert "for an actuator" in w.state()["waiting"][0]["what"]
    w.report("i-1", "drained", request_id=w.request())
    assert w.terminated() == ["i-1"]


def test_the_status_names_every_live_instance():
    w = Scripted({"small": SMALL})
    for number in range(60):
        w.report(f"i-{number}", "running")
    w.report("i-0", "terminated")
    assert w.state()["cloud_ids"] == {f"i-{number}": "small" for number in range(1, 60)}
