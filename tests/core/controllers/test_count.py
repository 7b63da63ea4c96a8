"""What `control: count` tells the platform about which replicas to remove, and what it asks of a pool."""

from support.pools import GPU, SMALL, Hosted
from support.replicas import following
from support.world import World


def report(world, **loads):
    world.metric("edge", ongoing=sum(loads.values()))
    for pod, load in loads.items():
        world.metric(pod, kind="replica", ongoing=load)


def test_only_a_fall_names_the_replicas_and_its_repeat_names_them_afresh():
    world = World()
    world.deploy(max_replicas=9, policy=following())
    world.run(5, lambda: report(world, a=1, b=1, c=1))
    world.tell("scale.observed", replicas=3, ready=3)
    world.run(5, lambda: report(world, a=1, b=0, c=1))
    world.run(40, lambda: report(world, a=1, b=1, c=0))
    named = [(each["reason"], each["replicas"], each.get("least_loaded")) for each in world.sent()]
    assert named == [("load", 3, None), ("load", 2, ["b", "a", "c"]), ("drift", 2, ["c", "a", "b"])]


def test_a_counted_group_gets_room_for_each_member_and_keeps_it_in_shadow_mode():
    world = Hosted({"small": SMALL})
    roles = {"router": {}, "worker": {"count": 3, "resources": GPU}}
    world.deploy(2, control="count", initial_replicas=2, resources={}, roles=roles)
    world.wait(120)
    assert world.fleet() == {"small": 6}
    world.deploy(2, mode="shadow")
    world.wait(900, step=30)
    assert world.fleet() == {"small": 6}


def test_a_drain_warning_outlasts_a_failed_observation_and_ends_with_a_clean_one():
    world = World()
    world.deploy(min_replicas=1, max_replicas=1)
    world.tell("observe.result", drain_warning="no preStop hook")
    world.tell("observe.result", error="no answer in time")
    assert world.conditions()["WillNotDrain"] == "The actuator said: no preStop hook"
    world.tell("observe.result")
    assert world.conditions() == {}
