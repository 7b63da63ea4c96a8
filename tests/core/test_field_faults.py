"""Faults in counting that users of other autoscalers have reported, each ruled out under every policy."""

import pytest

from support.policies import CUSTOM, policies
from support.world import World

SETTLE_S = 1800


@pytest.fixture(params=policies())
def name(request):
    return request.param


@pytest.fixture
def policy(name):
    return policies()[name]


def deployed(policy, obeys=True, **spec):
    world = World(obeys, policies=CUSTOM)
    world.deploy(**{"policy": policy, "max_replicas": 100, **spec})
    return world


def settled(policy, level, **spec):
    world = deployed(policy, **spec)
    world.steady(SETTLE_S, level, step=5)
    return world


def assert_fits(world, policy, need):
    """The peers' policies size exactly. The predictive one adds a margin."""
    assert need <= world.target() <= (need if "type" in policy else need * 1.5 + 1)


def test_a_source_that_stops_answering_holds_the_count_and_says_so(policy):
    """kedacore/keda#3065"""
    world = settled(policy, 120, min_replicas=2)
    assert_fits(world, policy, 12)
    world.run(3600, step=10)
    assert world.changes(since=SETTLE_S) == []
    assert f"the target holds at {world.target()}" in world.conditions()["MetricsStale"]


def test_a_report_with_no_samples_is_not_a_zero(policy):
    """kedacore/keda#3065"""
    world = settled(policy, 120, min_replicas=0)
    world.run(3600, world.metric, step=10)
    assert world.changes(since=SETTLE_S) == []
    assert " report" in world.conditions()["MetricsStale"]


@pytest.mark.parametrize("sample", [float("nan"), float("inf"), -1, "many"])
def test_a_sample_that_is_no_number_is_refused(policy, sample):
    """kedacore/keda#7475"""
    world = settled(policy, 40)
    for field in ("ongoing", "queued", "requests", "late"):
        with pytest.raises(ValueError, match=f"^{field}: expected a number"):
            world.metric(**{field: sample})
    world.steady(120, 40, step=5)
    assert world.changes(since=SETTLE_S) == []


def test_a_fresh_zero_proves_idleness(name):
    """ai-dynamo/dynamo#6985"""
    world = settled(policies(down_s=300)[name], 70)
    world.steady(SETTLE_S, 0, step=5)
    (first_at, _), (last_at, last) = world.changes(since=SETTLE_S)[0], world.changes()[-1]
    assert last == 1
    if name != "predictive":
        delays = 2 if name == "kpa" else 1  # Knative's at most halves the count for each delay.
        assert SETTLE_S + 285 <= first_at <= last_at <= SETTLE_S + delays * 300 + 60


def test_one_replica_that_is_loading_does_not_blind_the_others(policy):
    """volcano-sh/kthena#1403"""
    world = deployed(policy, obeys=False, max_replicas=10)

    def report():
        world.tell("scale.observed", replicas=world.target() or 3, ready=2)
        for replica in ("a", "b"):
            world.traffic(30, replica, kind="replica")

    world.run(60, report, step=5)
    assert_fits(world, policy, 6)


def test_a_counter_is_not_read_as_a_level(policy):
    """volcano-sh/kthena#1037"""
    world = deployed(policy, stale_after=45)
    for total in (600, 900, 900):
        world.metric(requests=total, ongoing=0)
        world.run(30)
    assert max(world.targets()) <= (1 if "type" in policy else 2)


def test_a_small_load_shrinks_it_in_the_end(name, policy):
    """ray-project/ray#42342"""
    damping = {"downscaling_factor": 0.5} if name == "ray" else {}
    assert settled(policy | damping, 3, initial_replicas=2).target() == 1


def test_damping_still_slows_a_shrink():
    """ray-project/ray#46148"""
    world = settled(policies()["ray"] | {"downscaling_factor": 0.5}, 3, initial_replicas=16)
    assert world.targets() == [16, 9, 5, 3, 2, 1]


def test_no_tolerance_eats_a_schedule(policy):
    """kedacore/keda#5263"""
    world = settled(policy, 200)
    count = world.target()
    schedule = {"cron": "31 8 * * *", "duration": "1h", "min_replicas": count + 1}
    world.deploy(policy=policy, max_replicas=100, schedules=[schedule])
    world.steady(120, 200, step=5)
    assert world.changes(since=SETTLE_S) == [(31 * 60, count + 1)]


def test_a_delay_is_counted_in_time_and_not_in_ticks(policy):
    """ray-project/ray#62004"""

    def shrinks_after(tick_s):
        world = World(obeys=True, policies=CUSTOM, auto_tick=False)
        world.deploy(policy=policy, max_replicas=100)
        for level in (100, 10):
            world.run(600, lambda level=level: (world.traffic(level), world.send("tick")), step=tick_s)
        return world.changes(since=600)[0][0] - 600

    assert shrinks_after(5) == pytest.approx(shrinks_after(1), abs=10)


def test_the_loaded_replica_stays_and_the_count_settles(policy):
    """ray-project/ray#18925"""
    world = deployed(policy, obeys=False, control="replicas")

    def report(loaded, level):
        stopped = {each["replica"] for each in world.sent("replica.stop")}
        for start in world.sent("replica.start"):
            live = start["replica"] not in stopped
            world.tell("replica.status", replica=start["replica"], status="ready" if live else "stopped")
            if live:
                world.traffic(level if start["ordinal"] == loaded else 0, start["replica"])

    world.run(600, lambda: report(0, 40), step=5)
    assert_fits(world, policy, 4)
    highest = world.target() - 1
    world.run(SETTLE_S, lambda: report(highest, 5), step=5)
    assert world.target() == 1
    assert world.changes(since=SETTLE_S) == []
    assert highest not in {each["ordinal"] for each in world.sent("replica.stop", since=600)}


def test_the_fallback_applies_at_zero(policy):
    """kedacore/keda#7239"""
    world = settled(policy, 0, min_replicas=0, fallback_replicas=2, stale_after=60)
    assert world.target() == 0
    world.run(300)
    assert world.changes(since=SETTLE_S) == [(SETTLE_S - 5 + 60, 2)]
    assert world.sent()[-1]["reason"] == "fallback"


def test_the_fallback_does_not_beat_a_healthy_source(policy):
    """kedacore/keda#6659"""
    world = deployed(policy, fallback_replicas=3)
    world.run(300, lambda: (world.traffic(90, "a"), world.traffic(0, "b")), step=5)
    world.run(SETTLE_S, lambda: world.traffic(90, "a"), step=5)
    assert_fits(world, policy, 9)
    assert min(world.targets(since=300), default=9) >= 9


def test_a_rollouts_surge_is_not_demand(policy):
    """kubernetes/kubernetes#72775"""
    world = settled(policy, 80)
    count, world.obeys = world.target(), False

    def report():
        world.tell("scale.observed", replicas=count + 2, ready=count + 2)
        world.traffic(80)

    world.run(300, report, step=5)
    assert set(world.targets(since=SETTLE_S)) == {count}


def test_a_raised_minimum_applies_at_once(policy):
    """ray-project/ray#21018"""
    world = settled(policy, 1)
    world.deploy(policy=policy, min_replicas=4, max_replicas=10)
    world.run(1)
    assert world.changes(since=SETTLE_S) == [(SETTLE_S, 4)]


def test_a_count_changed_by_hand_is_ordered_again(policy):
    """ai-dynamo/dynamo#4420"""
    world = settled(policy, 0)
    world.obeys = False
    world.run(45, lambda: world.tell("scale.observed", replicas=3, ready=3), step=5)
    assert world.changes(since=SETTLE_S) == [(SETTLE_S + 30, 1)]
    assert world.sent()[-1]["detail"] == "The platform has run 3 instead of 1 for 30s."
