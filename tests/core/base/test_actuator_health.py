import pytest

from support.world import World

CONTROLS = {"count": {}, "shadow": {"mode": "shadow"}, "replicas": {"control": "replicas"}}


@pytest.mark.parametrize("spec", CONTROLS.values(), ids=CONTROLS)
def test_the_cause_of_a_failed_look_shows_until_one_works(spec):
    world = World()
    world.deploy(max_replicas=1, workload={"name": "vlm"}, **spec)
    world.run(30, lambda: world.tell("observe.result", error="there is no vlm"), step=10)
    world.replay.restart()
    [condition] = world.status()["conditions"]
    assert condition == {"type": "ObserveFailed", "since": world.epoch, "message": "The actuator said: there is no vlm"}
    world.tell("observe.result")
    world.tell("observe.result", error="a late copy", ts=world.epoch + 25)
    assert world.conditions() == {}


def test_it_goes_with_the_workload_that_it_was_about():
    world = World()
    world.deploy(max_replicas=1, workload={"name": "vlm"})
    world.tell("observe.result", error="there is no vlm")
    world.deploy(max_replicas=1, workload={"name": "vllm"})
    assert world.conditions() == {}


def test_a_pool_shows_it_too():
    world = World()
    world.send(
        "apply", spec={"pool": "gpu", "max_instances": 1, "node_types": {"a": {"resources": {"gpu": 1}, "price": 1}}}
    )
    world.send("observe.result", pool="gpu", error="UnauthorizedOperation")
    assert [each["type"] for each in world.replay.status("gpu")["conditions"]] == ["ObserveFailed"]
