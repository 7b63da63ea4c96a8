"""A fixed pool whose capacity an actuator reports."""

import pytest

from support.replicas import following
from support.world import World

MEMBER = {"max_replicas": 9, "policy": following(), "pool": "h100", "resources": {"gpu": 1}}


@pytest.mark.parametrize(("gpus", "expected"), [(8, [4]), (None, [4, 2])])
def test_a_deployment_that_joins_with_its_pods_shrinks_nobody_until_they_are_counted(gpus, expected):
    def report(gpus):
        for name in ("api", "joining"):
            world.metric(deployment=name, ongoing=4)
            world.tell("scale.observed", name, replicas=4, ready=4)
        if gpus:
            world.send("capacity.observed", pool="h100", capacity={"gpu": gpus})

    world = World()
    world.send("apply", spec={"pool": "h100", "node_selector": "gpu=h100"})
    world.apply(api=MEMBER, joining=MEMBER | {"mode": "shadow"})
    world.run(30, lambda: report(4))
    world.apply(api=MEMBER, joining=MEMBER)
    world.run(10, lambda: report(None))
    assert world.targets() == [4]
    world.run(30, lambda: report(gpus))
    assert (world.targets(), world.target("joining")) == (expected, expected[-1])
