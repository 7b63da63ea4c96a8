import gc
import threading
import time

import pytest

from support.world import World

NOW = {"upscale_delay": 0, "downscale_delay": 0}


def one(function, **settings):
    world = World(obeys=True, policies={"mine": function})
    world.deploy(policy={"type": "custom", "name": "mine", **NOW, **settings}, max_replicas=50, initial_replicas=2)
    return world


def whole_app(function, **settings):
    world = World(obeys=True, policies={"mine": function})
    each = {"max_replicas": 50, "initial_replicas": 2}
    world.apply({"type": "custom", "name": "mine", **NOW, **settings}, a=each, b=each)
    return world


def load_both(world, seconds):
    world.run(seconds, lambda: [world.traffic(5, deployment=name) for name in "ab"])


def test_it_is_shown_the_deployment():
    seen = []
    world = one(lambda ctx: (seen.append(ctx) or 2, None), params={"gain": [1, 2]})
    world.run(6, lambda: world.metric(ongoing=3, queued=4, requests=world.t * 7, gauges={"cache": 0.5}))
    ctx = seen[-1]
    assert (ctx.app, ctx.deployment, ctx.now - world.epoch) == ("shop", "api", 1.5)
    assert (ctx.target, ctx.ready, ctx.min_replicas, ctx.max_replicas) == (2, 2, 1, 50)
    assert (ctx.ongoing, ctx.queued, ctx.rate, ctx.gauges) == (3, 4, 7, {"cache": 0.5})
    assert (ctx.params, ctx.state, ctx.measured) == ({"gain": [1, 2]}, {}, {"load", "rate", "cache"})


def test_its_state_comes_back_exactly_and_through_a_restart():
    state = {"pair": (1, 2.5), 3: {"a", "b"}, (4, 5): [b"x", None, {"": True}], "direction": "mine", "since": -1}
    returned, seen = [state, None, {}], []
    world = one(lambda ctx: (seen.append(ctx.state) or 2, returned[len(seen) - 1]))
    world.run(11, lambda: (world.replay.restart(), world.traffic(5)))
    assert seen == [{}, state, {}]


def test_delays_are_setpoints_whatever_the_state_says():
    world = one(lambda ctx: (9, {"delay": None, "direction": 0, "since": 0}), upscale_delay=30)
    world.steady(60, 5)
    assert world.changes() == [(0, 2), (31.5, 9)]


def test_one_dict_returned_for_two_deployments_is_not_shared():
    """ray-project/ray#62482"""
    seen = []

    def policy(contexts):
        contexts["a"].state.setdefault("list", []).append("only a")
        seen.append(contexts["b"].state)
        return {}, dict.fromkeys(contexts, {"list": []})  # noqa: RUF024

    load_both(whole_app(policy), 11)
    assert seen == [{}, {"list": []}, {"list": []}]


def test_a_skipped_deployment_keeps_its_timer_and_gets_its_state():
    """ray-project/ray#62482"""
    seen = []

    def policy(contexts):
        calls = contexts["b"].state.get("calls", 0)
        seen.append(calls)
        return {"a": 5} if 1 <= calls <= 3 else {"a": 5, "b": 7}, {"b": {"calls": calls + 1}}

    world = whole_app(policy, upscale_delay=30)
    load_both(world, 40)
    assert seen == list(range(9))
    assert (world.changes("a"), world.changes("b")) == ([(0, 2), (31.5, 5)], [(0, 2), (31.5, 7)])


def spin(ctx):
    while True:
        time.sleep(0.01)


def nested(depth):
    return {"in": nested(depth - 1)} if depth else {}


NONSENSE = {
    "it raised ZeroDivisionError": lambda ctx: 1 / 0,
    "it raised SystemExit": lambda ctx: exit(3),
    "it took longer than its time-out": spin,
    "it returned 9 instead of": lambda ctx: 9,
    "it returned nan as the count": lambda ctx: (float("nan"), None),
    "it returned -1 as the count": lambda ctx: (-1, None),
    "it returned true as the count": lambda ctx: (True, None),
    "it returned '9' as the count": lambda ctx: ("9", None),
    "which must be a dict or None": lambda ctx: (9, [1]),
    "its state holds a object": lambda ctx: (9, {"x": object()}),
    "over the limit of 64 KB": lambda ctx: (9, {"x": "x" * 70_000}),
    "nested more than 32 levels": lambda ctx: (9, nested(40)),
    "its state cannot be stored": lambda ctx: (9, {"x": 2**70}),
}


@pytest.mark.parametrize(("cause", "function"), NONSENSE.items(), ids=NONSENSE)
def test_a_bad_policy_changes_nothing_and_harms_only_itself(cause, function):
    world = World(obeys=True, policies={"bad": function, "good": lambda ctx: (6, None)})
    timeouts = {"bad": 0.25 if function is spin else 10, "good": 10}
    world.apply(
        **{
            name: {
                "policy": {"type": "custom", "name": name, "timeout": timeout, **NOW},
                "max_replicas": 50,
                "initial_replicas": 2,
            }
            for name, timeout in timeouts.items()
        }
    )
    world.run(2, lambda: [world.traffic(5, deployment=name) for name in timeouts])
    assert (world.targets("bad"), world.targets("good")) == ([2], [2, 6])
    assert cause in world.conditions("bad")["PolicyFailed"]
    assert world.conditions("good") == {}


@pytest.mark.parametrize("returned", [({"a": 9, "b": "x"}, None), ({"a": 9, "c": 1}, None), ({"a": 9}, {"b": 5})])
def test_nonsense_in_one_part_of_an_apps_answer_changes_no_part(returned):
    world = whole_app(lambda contexts: returned)
    load_both(world, 11)
    assert world.targets("a") == [2]
    assert "PolicyFailed" in world.conditions("a")


def test_a_failure_keeps_the_state_and_clears_with_the_next_answer():
    seen = []

    def policy(ctx):
        seen.append(dict(ctx.state))
        ctx.state["calls"] = len(seen)
        return 3 / (len(seen) != 2), ctx.state

    world = one(policy)
    world.steady(11, 5)
    assert seen == [{}, {"calls": 1}, {"calls": 1}]
    assert world.conditions() == {}


def test_an_unregistered_name_is_never_imported():
    world = one(lambda ctx: (9, None), name="os:abort")
    world.steady(2, 5)
    assert "it is not registered in the worker" in world.conditions()["PolicyFailed"]


def test_a_policy_that_never_answered_does_not_blame_the_metrics():
    world = World()
    world.deploy(policy={"type": "custom", "name": "mine"}, max_replicas=5)
    world.steady(60, 5, step=5)
    assert list(world.conditions()) == ["PolicyFailed"]


def test_a_deployment_that_is_always_skipped_does_not_blame_the_metrics():
    world = World(policies={"mine": lambda contexts: ({"a": 3}, None)})
    world.apply({"type": "custom", "name": "mine"}, a={"max_replicas": 5}, b={"max_replicas": 5})
    load_both(world, 60)
    assert world.conditions("b") == {}
    assert "a count from its policy" in world.status("b")["waiting"][0]["what"]
    world.run(60)
    assert "No fresh metric" in world.conditions("b")["MetricsStale"]


def test_calls_share_a_thread_which_ends_with_the_runner():
    threads = set()
    world = one(lambda ctx: (threads.add(threading.current_thread()) or 2, None))
    world.steady(30, 5)
    [thread] = threads
    del world
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_bounds_and_a_wake_hold_even_when_it_fails():
    world = World(obeys=True, policies={"mine": lambda ctx: 1 / 0})
    world.deploy(policy={"type": "custom", "name": "mine"}, min_replicas=0, max_replicas=5, initial_replicas=0)
    world.steady(10, 0)
    world.steady(1, 3)
    assert world.changes() == [(0, 0), (10, 1)]
