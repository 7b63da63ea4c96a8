from itertools import pairwise
from pathlib import Path

import pytest

from setpoint.core.controllers.replicas.lifecycle import ENDS, LIVE, TRANSITIONS
from support.replicas import BOOT_S, ReplicaWorld


@pytest.fixture
def world():
    """Three ready replicas."""
    world = ReplicaWorld()
    world.manage(3)
    world.run(20)
    return world


def states(world):
    return world.status()["fleet"]["states"]


def test_a_replica_is_requested_then_starting_then_ready():
    world = ReplicaWorld()
    world.manage(1, template={"image": "vllm"}, resources={"gpu": 1})
    seen = []
    for seconds in (1, 1, BOOT_S):
        world.run(seconds)
        seen.append(states(world))
    assert seen == [{"requested": 1}, {"starting": 1}, {"ready": 1}]
    [start] = world.sent("replica.start")
    assert (start["template"], start["resources"], start["placement"]) == ({"image": "vllm"}, {"gpu": 1}, [])


def test_every_live_state_can_end():
    assert {TRANSITIONS[state, cause] for state in LIVE for cause in ENDS} == {"gone"}


def test_the_diagram_in_the_docs_is_the_table():
    causes = {}
    for (state, cause), after in TRANSITIONS.items():
        if cause not in ENDS or state == "stopping":
            causes.setdefault((state, "[*]" if after == "gone" else after), []).append(cause)
    page = (Path(__file__).parents[4] / "docs/replicas.md").read_text()
    drawn = [line.strip() for line in page.splitlines() if "-->" in line and ":" in line]
    assert drawn == [f"{state} --> {after}: {', '.join(each)}" for (state, after), each in causes.items()]


@pytest.mark.parametrize("end", ["failed", "stopped"])
def test_one_that_ends_is_replaced_at_once_under_a_new_id(world, end):
    lost, since = world.at(1), world.t
    world.report(lost, end)
    world.run(1)
    assert world.starts("ordinal", since, reason="replacement") == [1]
    assert world.at(1) != lost
    assert world.sent("replica.stop") == []


def test_one_that_recovers_in_time_is_kept(world):
    world.report(world.at(1), "unready")
    world.run(290)
    world.report(world.at(1), "ready")
    world.run(600, step=10)
    assert world.sent("replica.stop") == []


@pytest.mark.parametrize(("rollout", "limit"), [({}, 300), ({"start_timeout": 60}, 60), ({"unready_timeout": 9}, 9)])
def test_one_that_stays_unready_is_replaced(world, rollout, limit):
    world.manage(3, rollout=rollout)
    since = world.t
    world.report(world.at(1), "unready")
    world.run(limit + 20)
    assert world.stops("ts", reason="unready", ordinal=1) == [world.epoch + since + limit]
    assert world.replicas("status") == ["ready"] * 3


def test_one_that_never_turns_ready_times_out():
    world = ReplicaWorld(hanging=["v1"])
    world.manage(1, rollout={"start_timeout": 60})
    world.run(61)
    assert world.stops("ts", reason="start_timeout") == [world.epoch + 60]
    assert world.starts("reason") == ["scale_up", "replacement"]
    assert [failure["cause"] for failure in world.status()["fleet"]["failures"]] == ["start_timeout"]


def test_a_refused_start_is_replaced_and_its_cause_shown():
    world = ReplicaWorld()
    world.manage(1)
    world.run(1)
    for _ in range(2):
        refused = world.sent("replica.start")[-1]
        del world.live[refused["replica"]]
        world.tell("command.result", command=refused["id"], error="quota exceeded")
        world.run(1)
    assert len(world.sent("replica.start")) == 2
    assert "quota exceeded" in world.conditions()["ReplicasFailing"]


def test_replacements_back_off_by_round_and_not_by_replica():
    world = ReplicaWorld(broken=["v1"])
    world.manage(4)
    world.run(1100)
    rounds = sorted(set(world.starts("ts")))
    assert [later - earlier - BOOT_S for earlier, later in pairwise(rounds)] == [0, 5, 10, 20, 40, 80, 160, 300, 300]
    world.broken.clear()
    world.run(320)
    assert world.replicas("status") == ["ready"] * 4
    assert "ReplicasFailing" not in world.conditions()


def test_an_unanswered_stop_is_repeated_and_a_late_ready_revives_nothing(world):
    world.manage(2)
    world.run(1)
    name = world.at(2)
    del world.live[name]
    world.tell("replica.status", replica=name, status="ready")
    world.run(250)
    assert world.stops("replica") == [name] * 3
    assert states(world) == {"ready": 2, "stopping": 1}


def test_a_slow_drain_keeps_its_ordinal_and_holds_up_no_scale_up(world):
    world.manage(2, rollout={"max_surge": 0, "max_unavailable": 1})
    world.run(1)
    world.manage(3, rollout={"max_surge": 0, "max_unavailable": 1})
    world.run(1)
    assert world.replicas("status") == ["ready", "ready", "stopping", "starting"]


def test_a_report_older_than_the_end_brings_nothing_back(world):
    name = world.at(0)
    world.report(name, "failed")
    world.run(15)
    world.tell("replica.status", replica=name, status="ready", ts=world.epoch + 12)
    world.run(5)
    assert states(world) == {"ready": 3}


def test_what_already_runs_is_adopted_and_outlives_a_delete():
    world = ReplicaWorld()
    world.manage()
    for name in ("theirs-a", "theirs-b"):
        world.report(name, "ready")
    world.run(30)
    assert (world.target(), world.sent("replica.start"), world.sent("replica.stop")) == (2, [], [])
    world.metric(ongoing=3)
    world.run(30)
    world.send("delete", app="shop")
    world.run(30)
    assert list(world.live) == ["theirs-a", "theirs-b"]
    with pytest.raises(ValueError, match="no app or pool"):
        world.status()


def test_an_adopted_replica_of_another_version_is_rolled():
    world = ReplicaWorld()
    world.manage(1)
    world.report("theirs", "ready", version="v0", ordinal=0)
    world.run(60)
    assert (world.replicas("version"), world.replicas("ordinal")) == (["v1"], [0])


def test_of_two_with_one_ordinal_the_newcomer_goes(world):
    world.report("twin", "ready", version="v1", ordinal=1)
    world.run(10)
    assert world.stops("replica", reason="duplicate") == ["twin"]
    assert world.replicas("ordinal") == [0, 1, 2]


@pytest.mark.parametrize(("listed", "replaced"), [([False], 0), ([False, True, False], 0), ([False, False], 1)])
def test_one_missing_from_two_inventories_in_a_row_is_gone(world, listed, replaced):
    since, name = world.t, world.at(2)
    del world.live[name]
    for present in listed:
        world.tell("inventory", ids=[*world.live, *([name] if present else [])])
        world.run(5)
    assert len(world.sent("replica.start", since)) == replaced


def test_inventories_taken_before_a_replica_appeared_do_not_lose_it(world):
    for taken in (-2, -1):
        world.tell("inventory", ids=[], ts=world.epoch + taken)
        world.run(1)
    assert (states(world), len(world.sent("replica.start"))) == ({"ready": 3}, 3)


@pytest.mark.parametrize(("made_at", "adopted"), [(19, 0), (31, 1)])
def test_only_a_later_report_brings_back_one_that_vanished(world, made_at, adopted):
    name = world.at(2)
    del world.live[name]
    world.run(15, world.inventory, step=5)
    world.tell("replica.status", replica=name, status="ready", ts=world.epoch + made_at)
    assert world.status()["fact"]["replicas"] == 3 + adopted


def test_an_inventory_counts_once_all_its_pages_are_in(world):
    for _ in range(3):
        for page, name in enumerate(world.live):
            world.tell("inventory", ids=[name], page=page, pages=3)
        world.run(10)
    assert len(world.sent("replica.start")) == 3


def test_nothing_times_out_while_the_actuator_is_silent(world):
    world.inventory()
    world.report(world.at(1), "unready")
    world.run(1000, step=10)
    assert "ActuatorSilent" in world.conditions()
    returned = world.t
    world.run(90, world.inventory, step=10)
    assert world.stops("ts", reason="unready") == [world.epoch + returned + 60]


def test_an_actuator_that_has_never_reported_is_named():
    world = ReplicaWorld()
    world.manage(1)
    world.replay.advance(world.epoch + 119)
    assert world.conditions() == {}
    world.replay.advance(world.epoch + 120)
    assert "never reported" in world.conditions()["ActuatorSilent"]
    world.t = 121
    world.inventory()
    assert world.conditions() == {}


def test_shadow_mode_starts_and_stops_nothing():
    world = ReplicaWorld()
    world.manage(3, mode="shadow", rollout={"start_timeout": 30})
    world.report("theirs", "starting", version="v0")
    world.run(100)
    world.send("delete", app="shop")
    world.run(10)
    assert world.commands == []


def shrunk(replicas):
    """The ordinals in the order in which they stop, as a deployment with these traits is pinned ever lower."""
    world = ReplicaWorld()
    world.manage(len(replicas), rollout={"partition": 9}, stale_after="1h")
    for ordinal, traits in enumerate(replicas):
        name, fields = f"r{ordinal}", {"status": "ready", "version": "v1", "ordinal": ordinal, **traits}
        load = fields.pop("load", 5)
        world.report(name, **fields)
        world.metric(name, ongoing=load)
    world.run(1)
    world.tell("pin", replicas=1)
    world.run(1)
    return world.stops("ordinal")


VICTIMS = {
    "the highest ordinal, all else being equal": ([{}, {}, {}], [2, 1]),
    "the least loaded before that": ([{"load": 0}, {"load": 1}, {"load": 40}], [0, 1]),
    "the lowest cost before that": ([{"deletion_cost": -1, "load": 40}, {"load": 0}, {}], [0, 1]),
    "an old version before that": ([{"version": "v0", "deletion_cost": 9}, {"deletion_cost": -1}], [0]),
    "one that is not ready before all": ([{"status": "unready", "load": 40}, {"version": "v0", "load": 0}], [0]),
}


@pytest.mark.parametrize(("replicas", "order"), VICTIMS.values(), ids=VICTIMS)
def test_a_scale_down_stops(replicas, order):
    assert shrunk(replicas) == order


@pytest.mark.parametrize("last_report", [None, 0, 99])
def test_a_scale_down_counts_a_silent_replica_as_loaded_like_the_others(world, last_report):
    if last_report is not None:
        world.metric(world.at(2), ongoing=last_report)
    world.run(40)
    world.metric(world.at(0), ongoing=10)
    world.metric(world.at(1), ongoing=2)
    world.manage(1)
    world.run(1)
    assert world.stops("ordinal") == [1, 2]


def test_an_app_applied_while_it_is_being_deleted_starts_afresh():
    world = ReplicaWorld()
    world.manage(config={"region": "eu"}, config_rules={"immutable": ["region"]})
    world.tell("pin", replicas=8)
    world.run(20)
    world.send("delete", app="shop")
    world.run(1)
    world.manage(config={"region": "us"})
    world.run(20)
    assert (world.targets(), len(world.live)) == ([8, 1], 1)


def test_a_pin_cannot_pass_the_limit_on_managed_replicas(world):
    with pytest.raises(ValueError, match=r"^replicas: .* 20000"):
        world.tell("pin", replicas=20_001)
