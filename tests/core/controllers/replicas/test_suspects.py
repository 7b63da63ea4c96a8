"""A failed start is blamed on the instance or on the version, whichever is at fault."""

import pytest

from support.pools import Scripted

QUAD = {"quad": {"resources": {"gpu": 4}, "price": 4.0}}


class Site(Scripted):
    """Replicas fail on the instances in `broken`, and anywhere if their version is `bad`."""

    def __init__(self, **settings):
        super().__init__(QUAD, **settings)
        self.broken, self.live, self._obeyed = set(), {}, 0

    def roll_out(self, replicas, version, **rollout):
        bounds = {"min_replicas": replicas, "max_replicas": replicas}
        self.deploy(control="replicas", pool="gpu", resources={"gpu": 1}, version=version, rollout=rollout, **bounds)
        self.run(240, self._obey, step=2)
        return sorted(self.live.values())

    def _obey(self):
        fresh, self._obeyed = self.commands[self._obeyed :], len(self.commands)
        for command in fresh:
            match command:
                case {"type": "instance.launch"}:
                    self.fill()
                case {"type": "instance.drain", "cloud_id": cloud_id}:
                    self.report(cloud_id, "drained", "quad")
                case {"type": "instance.terminate", "cloud_id": cloud_id}:
                    self.report(cloud_id, "terminated", "quad")
                case {"type": "replica.start", "replica": replica, "version": version, "placement": [place]}:
                    fails = version == "bad" or place["cloud_id"] in self.broken
                    self.live |= {} if fails else {replica: (version, place["cloud_id"])}
                    self.tell("replica.status", replica=replica, status="failed" if fails else "ready")
                case {"type": "replica.stop", "replica": replica}:
                    self.live.pop(replica, None)
                    self.tell("replica.status", replica=replica, status="stopped")


def test_an_instance_that_kills_new_replicas_is_avoided_and_then_replaced():
    s = Site()
    s.roll_out(2, "a")
    s.broken = {"i-1"}
    assert s.roll_out(3, "a") == [("a", "i-2")] * 3
    assert (s.drained(), s.conditions()) == (["i-1"], {})


def test_its_failures_do_not_roll_a_sound_version_back_even_three_at_once():
    s = Site()
    s.roll_out(1, "a")
    s.broken = {"i-1"}
    assert [version for version, _ in s.roll_out(4, "b", max_surge=3)] == ["b"] * 4
    assert (s.drained()[0], s.conditions()) == ("i-1", {})


@pytest.mark.parametrize("settings", [{}, {"max_disruption": 0}])
def test_at_the_pools_limit_an_empty_suspect_is_replaced_and_the_version_is_not_rolled_back(settings):
    s = Site(max_instances=2, **settings)
    s.roll_out(4, "a")
    s.broken = {"i-2"}
    assert [version for version, _ in s.roll_out(4, "b")] == ["b"] * 4
    assert (s.drained()[0], s.conditions()) == ("i-2", {})


def test_a_bad_version_costs_a_pool_at_its_limit_one_empty_instance():
    s = Site(max_instances=2)
    s.roll_out(4, "a")
    assert s.roll_out(4, "bad") == [("a", "i-1")] * 4
    assert ("RolledBack" in s.conditions(), len(s.shapes())) == (True, 3)


def test_a_version_that_fails_everywhere_is_rolled_back_and_no_instance_is_blamed():
    s = Site()
    s.roll_out(2, "a")
    assert s.roll_out(2, "bad") == [("a", "i-1")] * 2
    assert "RolledBack" in s.conditions()
    assert (s.drained(), len(s.shapes())) == ([], 2)


def test_with_no_other_room_a_bad_version_is_still_rolled_back():
    s = Site(max_instances=1)
    s.roll_out(2, "a")
    assert s.roll_out(2, "bad") == [("a", "i-1")] * 2
    assert "RolledBack" in s.conditions()


@pytest.mark.parametrize("max_instances", [1, 100])
def test_a_first_version_that_never_starts_does_not_keep_buying_instances(max_instances):
    s = Site(idle_timeout=3600, max_instances=max_instances)
    for _ in range(5):
        s.roll_out(1, "bad")
    assert len(s.shapes()) == 3
