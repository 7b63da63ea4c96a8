import pytest

from setpoint.core.engine.owner import dump, load
from setpoint.core.plan.dry_run import plan
from support.replicas import ReplicaWorld, following
from support.world import World

CONFIG = {"model": "small", "trace": {"rate": 1}, "key": "hunter2"}
API = {
    "control": "replicas",
    "min_replicas": 4,
    "max_replicas": 4,
    "version": "v1",
    "config": CONFIG,
    "config_rules": {"input_only": ["key"], "immutable": ["model"]},
}
POOL = {"pool": "gpu", "max_instances": 9, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1}}}


def shop(**changed):
    return {"app": "shop", "deployments": {"api": API | changed}}


def stored(world, name="shop"):
    return load(world.replay._driver.engine.snapshot(name))


def planned(world, spec, name="shop"):
    owner = stored(world, name)
    return plan(spec, owner.accepted(), owner, world.epoch + world.t)


def changes(result):
    return [
        (each.action, each.path.removeprefix("deployments.api."), each.before, each.after) for each in result.changes
    ]


def effects(result):
    return [(each.type, each.count) for each in result.effects]


@pytest.fixture
def world():
    world = ReplicaWorld(broken=["bad"])
    world.send("apply", spec=shop())
    world.tell("config.observed", config={})
    world.run(1)
    world.tell("command.result", command=world.sent("config.update")[0]["id"])
    world.tell("config.observed", config={"model": "small", "trace": {"rate": 1}})
    world.run(20)
    return world


def test_a_new_app_is_created():
    result = plan(shop(), None, None, 1e9)
    assert (result.action, effects(result)) == ("create", [("scale", 4)])
    assert ("add", "max_replicas", None, 4) in changes(result)


def test_another_way_to_write_the_same_spec_is_no_change(world):
    result = planned(world, shop(stale_after="30s", overprovision=0, rollout={"start_timeout": "20m"}))
    assert (result.action, result.changes, result.effects) == ("none", [], [])


def test_a_replaced_default_is_spelled_out(world):
    result = planned(world, shop(rollout={"max_surge": 2}))
    assert (changes(result), result.effects) == ([("change", "rollout.max_surge", 1, 2)], [])


EFFECTS = {
    "a version": ({"version": "v2"}, [("replace", 4)], "with at most 1 extra and 0 unavailable"),
    "a canary": ({"version": "v2", "rollout": {"partition": 3}}, [("replace", 1)], "holds 3 back"),
    "blue and green": ({"version": "v2", "rollout": {"strategy": "blue_green"}}, [("replace", 4)], "whole new set"),
    "bounds": ({"min_replicas": 2, "max_replicas": 2}, [("scale", 2)], "from 4 to 2"),
    "both, with a budget that follows the new target": (
        {"version": "v2", "min_replicas": 12, "max_replicas": 12, "rollout": {"max_surge": "25%"}},
        [("scale", 12), ("replace", 4)],
        "at most 3 extra",
    ),
    "spot": ({"spot": {"base_on_demand": 1}}, [("replace", 3)], "3 replicas to spot"),
    "config": ({"config": {"model": "small", "key": "k2"}}, [("config", 2)], "sets key and unsets trace"),
}


@pytest.mark.parametrize(("changed", "expected", "words"), EFFECTS.values(), ids=EFFECTS)
def test_effects_are_foretold_and_a_second_plan_is_empty(world, changed, expected, words):
    result, since = planned(world, shop(**changed)), world.t
    assert effects(result) == expected
    assert words in result.effects[-1].message
    old = set(world.live)
    world.send("apply", spec=shop(**changed))
    assert planned(world, shop(**changed)).action == "none"
    world.run(200)
    assert planned(world, shop(**changed)).action == "none"
    foretold = dict(expected)
    assert world.targets(since=since) == ([foretold["scale"]] if "scale" in foretold else [])
    if "replace" in foretold:
        assert len(old - set(world.live)) == foretold["replace"]


def test_a_dropped_deployment_counts_only_what_would_stop(world):
    world.report(world.at(0), "failed")
    world.report("theirs", "ready")
    result = planned(world, {"app": "shop", "deployments": {"web": {"min_replicas": 1, "max_replicas": 1}}})
    assert [(each.type, each.deployment, each.count) for each in result.effects] == [("drop", "api", 3)]


def test_what_would_happen_anyway_is_no_effect():
    world, api = ReplicaWorld(), {"max_replicas": 9, "policy": following(), "fallback_replicas": 7}
    world.deploy(**api)
    world.steady(5, 2)
    owner, spec = stored(world), {"app": "shop", "deployments": {"api": api | {"max_replicas": 8}}}
    world.run(40)
    assert world.target() == 7
    owner.due = world.epoch + world.t
    assert plan(spec, owner.accepted(), owner, owner.due).effects == []


def test_a_rollout_under_way_is_not_foretold_again(world):
    world.send("apply", spec=shop(version="v2"))
    world.run(15)
    assert planned(world, shop(version="v2", stale_after=60)).effects == []


def test_secrets_are_hidden(world):
    for result in (plan(shop(), None, None, 1e9), planned(world, shop(config=CONFIG | {"key": "hunter3"}))):
        assert "config.key" in [path for _, path, _, _ in changes(result)]
        assert "hunter" not in repr(result)


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize("changed", [{"template": {"a": 1}}, {"config": {"model": "large"}}], ids=str)
def test_it_refuses_what_an_apply_would(world, changed, lost):
    owner = stored(world)
    with pytest.raises(ValueError, match=r"deployments\.api") as foretold:
        plan(shop(**changed), owner.accepted(), None if lost else owner, world.epoch + world.t)
    with pytest.raises(ValueError, match=r"deployments\.api") as refused:
        world.send("apply", spec=shop(**changed))
    assert str(foretold.value) == str(refused.value)


def test_it_leaves_the_state_as_it_was(world):
    owner = stored(world)
    before = dump(owner)
    plan(shop(version="v2", config={"model": "small"}), owner.accepted(), owner, world.epoch + world.t)
    assert dump(owner) == before


@pytest.mark.parametrize("state", ["lost", "behind", "recovering"])
def test_without_current_state_the_diff_is_against_the_announced_spec(world, state):
    behind = stored(world)
    world.send("apply", spec=shop(version="v2"))
    world.run(100)
    announced = stored(world).accepted()
    world.lose_state()
    world.run(1)
    owner = {"lost": None, "behind": behind, "recovering": stored(world)}[state]

    def attempt(spec):
        return plan(spec, announced, owner, world.epoch + world.t)

    assert attempt(shop(version="v2")).action == "none"
    result = attempt(shop(version="v1", config=CONFIG | {"trace": {"rate": 2}}))
    assert changes(result) == [("change", "config.trace.rate", 1, 2), ("change", "version", "v2", "v1")]
    assert (result.live, effects(result)) == (False, [("config", 1), ("replace", None)])
    assert effects(attempt({"app": "shop", "deployments": {}})) == [("drop", None)]


def test_a_store_that_is_ahead_of_the_topic_is_believed(world):
    announced = stored(world).accepted()
    world.send("apply", spec=shop(version="v2"))
    assert plan(shop(version="v2"), announced, stored(world), world.epoch + world.t).action == "none"


def test_a_deleted_app_is_created_anew(world):
    behind = stored(world)
    world.send("delete", app="shop")
    world.run(10)
    assert planned(world, shop()).action == "create"
    assert plan(shop(), stored(world).accepted(), behind, world.epoch + world.t).action == "create"


def test_a_pool_foretells_its_launches(world):
    world.send("apply", spec=POOL)
    world.run(1)
    result = planned(world, POOL | {"node_types": {"a10": POOL["node_types"]["a10"] | {"min": 2}}}, "gpu")
    assert (changes(result), effects(result)) == ([("change", "node_types.a10.min", 0, 2)], [("launch", 2)])


def test_taking_control_of_the_count_that_runs_is_no_move():
    world, api = World(), {"max_replicas": 9, "policy": following()}
    world.deploy(mode="shadow", **api)
    world.tell("scale.observed", replicas=3, ready=3)
    world.steady(20, 3)
    [effect] = planned(world, {"app": "shop", "deployments": {"api": api}}).effects
    assert effect.message.startswith("The target is set to 3.")
