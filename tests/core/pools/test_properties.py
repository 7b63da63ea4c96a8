"""Seeded runs on a cloud that fails in every way, with restarts, lost state and lost messages.

`POOL_SEEDS=500 make test ARGS=tests/core/pools/test_properties.py` runs more of them.
"""

import os
from collections import Counter
from math import inf
from random import Random

import pytest

from setpoint.core.pools.state.lifecycle import FINAL, MOVES
from setpoint_adapters.simulated import FaultProfile
from support.pools import Hosted

SEEDS = range(int(os.environ.get("POOL_SEEDS", "4")))
STEP_S = 10

NODE_TYPES = {
    "cpu": {"resources": {"cpu": 8}, "price": 0.3, "min": 1},
    "small": {"resources": {"gpu": 1, "cpu": 4}, "price": 1.0},
    "large": {"resources": {"gpu": 4, "cpu": 32}, "price": 3.4, "max": 4},
    "spot-a": {"resources": {"gpu": 1, "cpu": 4}, "price": 0.3, "market": "spot", "max": 3},
    "spot-b": {"resources": {"gpu": 2, "cpu": 8}, "price": 0.7, "market": "spot"},
}
DEPLOYMENTS = {
    "half": {"resources": {"gpu": 0.5, "cpu": 1}},
    "spot": {"resources": {"gpu": 1}, "spot": {"base_on_demand": 1}},
    "group": {"resources": {}, "roles": {"a": {"count": 2, "resources": {"gpu": 1}}, "b": {"resources": {"cpu": 3}}}},
    "counted": {"resources": {"cpu": 2}, "control": "count", "initial_replicas": None},
}
TIMES = {"idle_timeout": 60, "boot_timeout": 120, "request_timeout": 60, "backoff": 10, "consolidate_after": 120}
ARROWS = {(before, after) for (before, _), after in MOVES.items()} | {(None, "queued"), (None, "allocated")}


class Storm(Hosted):
    def __init__(self, seed):
        self.draw = draw = Random(seed)
        odds = ("shortage", "partial_fill", "stuck_boot", "failed_termination", "lost_reply")
        profile = FaultProfile(**{name: draw.choice([0, 0.1, 0.3]) for name in odds})
        profile.spot_lifetime_s, profile.quota = draw.choice([None, 300]), draw.choice([None, 8])
        self.caps = {"max_instances": draw.choice([6, 12, 60]), "max_hourly_cost": draw.choice([8, 16, 80])}
        slots = draw.choice([2, 100])
        super().__init__(NODE_TYPES, profile, seed, max_concurrent_launches=slots, **self.caps, **TIMES)
        self.replay.loses = lambda message: draw.random() < 0.1
        self.lost_pool = False
        self.bundles = []

    def rage(self, disturbances):
        for _ in range(disturbances):
            self.disturb()
            self.wait(self.draw.choice([10, 30, 90]), STEP_S)

    def disturb(self):
        draw = self.draw
        match draw.choice(["resize"] * 5 + ["demand", "demand", "restart", "restart", "kill", "outage", "flush"]):
            case "resize":
                self.resize(draw.choice(list(DEPLOYMENTS)), draw.randint(0, 4))
            case "demand":
                self.bundles = [{"resources": {"gpu": draw.choice([0.25, 1, 2])}, "count": draw.randint(0, 3)}]
            case "restart":
                self.replay.restart()
            case "kill" if self.instances():
                draw.choice(self.instances()).end(self.now)
            case "outage":
                self.down = True
                self.wait(draw.choice([30, 200]), STEP_S)
                self.down = False
            case "flush" if self.deployments:
                self.flush(draw.choice([["gpu"], ["shop"], ["gpu", "shop"]]))
        self.send("demand", pool="gpu", requester="batch", bundles=self.bundles)

    def resize(self, name, replicas):
        self.deploy(replicas, name, **DEPLOYMENTS[name] | ({"initial_replicas": replicas} if name == "counted" else {}))

    def flush(self, owners):
        """Messages travel through Kafka, so only a loss such as this one loses them: none are lost just after it."""
        loses, self.replay.loses = self.replay.loses, lambda message: False
        self.lost_pool |= "gpu" in owners
        for owner in owners:
            self.replay.lose_state(owner)
        self.wait(100, STEP_S)
        self.replay.loses = loses

    def clear_up(self):
        vars(self.cloud.profile).update(vars(FaultProfile()))
        self.replay.loses = lambda message: False
        for instance in self.instances():
            if instance.noticed_at > self.now:
                instance.noticed_at = instance.ended_at = inf
        self.caps = {"max_instances": 60, "max_hourly_cost": 80}
        self.pool(NODE_TYPES, **self.caps, **TIMES)

    def _watch(self):
        super()._watch()
        assert len(self.instances()) <= self.caps["max_instances"]
        assert sum(each.spec.price for each in self.instances()) <= self.caps["max_hourly_cost"] + 1e-9
        assert all(count <= NODE_TYPES[name].get("max", count) for name, count in self.fleet().items())


class Meddled(Storm):
    """An operator keeps editing the pool, and reports come late, twice and out of order."""

    def __init__(self, seed, restarts=False):
        self.held_back, self.lateness, self.restarts = [], 0.2, restarts
        super().__init__(seed)

    def disturb(self):
        super().disturb()
        draw = self.draw
        if draw.random() < 0.3:
            edits = [{}, {}, {}, {"price": 0.5}, {"resources": {"gpu": 2, "cpu": 6}}, {"market": "spot"}, {"max": 1}]
            node_types = {name: it | draw.choice(edits) for name, it in NODE_TYPES.items() if draw.random() < 0.8}
            caps = {"max_instances": draw.choice([3, 12, 60]), "max_hourly_cost": draw.choice([4, 16, 80])}
            self.pool(node_types or NODE_TYPES, max_concurrent_launches=draw.choice([2, 100]), **caps, **TIMES)

    def flush(self, owners):
        """What an instance was launched as would be lost."""

    def clear_up(self):
        self.lateness = 0
        super().clear_up()

    def _report(self):
        late, self.held_back = self.held_back, []
        for report in (*super()._report(), *late):
            if self.draw.random() < self.lateness:
                self.held_back.append(report)
            if self.draw.random() >= self.lateness:
                yield report
        if self.restarts:
            self.replay.restart()

    def _watch(self):
        Hosted._watch(self)


def check_transitions(s):
    states = {}
    for move in s.sent("instance.transition"):
        assert (move.from_, move.to) in ARROWS
        assert move.from_ == states.get(move.instance), move
        states[move.instance] = move.to
    assert s.lost_pool or set(states.values()) <= FINAL


def check_recovery(s):
    s.clear_up()
    s.wait(4000, step=20)
    settled = len(s.commands)
    s.wait(600, step=20)
    assert s.commands[settled:] == []
    assert {name: s.ready(name) for name in s.deployments} == {n: it["min_replicas"] for n, it in s.deployments.items()}
    status = s.state()
    assert (status["conditions"], status["goal"]["demand"]) == ([], status["fact"]["used"])
    assert status["cloud_ids"] == {each.cloud_id: each.node_type for each in s.instances()}
    assert Counter(each["node_type"] for each in status["instances"] if not each["used"]) <= Counter(cpu=1)

    s.send("delete", app="shop")
    s.send("delete", pool="gpu")
    s.wait(200, STEP_S)
    assert s.instances() == []
    check_transitions(s)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_leaked_or_overcommitted_no_cap_is_passed_and_demand_is_met(seed):
    s = Storm(seed)
    s.rage(40)
    check_recovery(s)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_same_holds_under_edits_and_disordered_reports(seed):
    s = Meddled(seed)
    s.rage(40)
    check_recovery(s)


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_a_restart_between_every_report_and_its_tick_changes_no_command(seed):
    plain, restarted = Meddled(seed), Meddled(seed, restarts=True)
    plain.rage(25)
    restarted.rage(25)
    assert plain.commands == restarted.commands
