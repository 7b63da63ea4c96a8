"""How to test a policy: `Replay` decides exactly as a worker does, with no server and no waiting."""

from cache_policy import by_cache_use

from setpoint import Replay

POLICY = {"type": "custom", "name": "cache", "params": {"use": 0.75, "fade": 0.9}, "downscale_delay": "1m"}
SPEC = {"app": "chat", "deployments": {"llm": {"initial_replicas": 2, "max_replicas": 20, "policy": POLICY}}}
REPORT = {"type": "metric", "app": "chat", "deployment": "llm", "source": "gateway"}


def counts(cache_use, restart=False):
    """The counts ordered, for one sample every five seconds."""
    replay = Replay(policies={"cache": by_cache_use})
    commands = replay.send({"type": "apply", "ts": 0, "spec": SPEC})
    for step, use in enumerate(cache_use):
        commands += replay.send({**REPORT, "ts": 5 * step, "gauges": {"kv_cache": use}})
        if restart:
            replay.restart()
    return [command.replicas for command in commands]


def test_it_grows_with_the_cache_and_shrinks_in_the_end():
    assert counts([6] * 12 + [1.5] * 48) == [2, 8, 2]


def test_a_lull_gives_nothing_back():
    assert counts([6] * 12 + [1.5] * 9 + [6] * 12) == [2, 8]


def test_a_restart_changes_nothing():
    traffic = [6] * 12 + [3] * 20 + [9] * 12
    assert counts(traffic, restart=True) == counts(traffic)
