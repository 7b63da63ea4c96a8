"""Whatever happens, budgets and ordinals hold; and once the faults stop, the deployment settles and falls silent."""

import math
import random

import msgspec
import pytest

from setpoint import Replay
from support.replicas import ReplicaWorld

SEEDS = [*range(20), 46, 108, 382]  # Each of the last three once found a fault.
STEPS = 30
VERSIONS = ["v1", "v2", "v3", "v4"]


def share(written, whole, rounded):
    return written if isinstance(written, int) else rounded(int(written[:-1]) * whole / 100)


class UnreliableWorld(ReplicaWorld):
    """Loses, delays and repeats reports, loses commands, and checks each command as it comes.

    A twin gets the same events and is never restarted. It must give the same commands.
    """

    def __init__(self, seed):
        super().__init__()
        self.dice = random.Random(seed)
        self.fault_rate = 0.0
        self.twin = Replay()
        self.spec = self.goal = None
        self.held_back = []
        self.told = {}  # The newest report that arrived of each replica, as (ts, status).
        self.started, self.stopped = set(), set()

    def send(self, kind, **fields):
        event = {"type": kind, "ts": self.epoch + self.t, "id": f"e{next(self._order)}", **fields}
        if kind in ("replica.status", "inventory") and self._faulty():
            fate = self.dice.choice(["lost", "late", "repeated"])
            if fate != "lost":
                self.held_back.append((self.t + self.dice.choice([1, 5, 30, 90]), event))
            if fate != "repeated":
                return
        self._deliver(event)

    def run(self, seconds, step=1):
        end = self.t + seconds
        while self.t < end:
            super().run(step, self._each_step, step)

    def lose_state(self):
        super().lose_state()
        self.twin._driver.engine = self.replay._driver.engine
        self.twin.restart()
        self.told, self.stopped = {}, set()

    def versions_from(self, lowest):
        return {each["version"] for each in self.live.values() if each["ordinal"] >= lowest}

    def settle(self):
        """Long enough for a lost start to expire, and for the longest backoff."""
        self.run(-self.t % 20)
        self.run(1100, step=20)

    def _each_step(self):
        for late in [each for each in self.held_back if each[0] <= self.t]:
            self.held_back.remove(late)
            self._deliver(late[1])
        if self.t % 20 == 0:
            self.report_all()
        self._advance(self.epoch + self.t)

    def _deliver(self, event):
        self._advance(math.nextafter(self.epoch + self.t, 0))
        if event["type"] == "replica.status" and event["ts"] >= self.told.get(event["replica"], (0,))[0]:
            self.told[event["replica"]] = (event["ts"], event["status"])
        if event["type"] == "apply":
            self.spec = event["spec"]["deployments"]["api"]
        for replay in (self.replay, self.twin):
            assert replay.send(event | {"at": self.epoch + self.t}) == []

    def _advance(self, ts):
        commands = self.replay.advance(ts)
        assert msgspec.to_builtins(commands) == msgspec.to_builtins(self.twin.advance(ts))
        self._keep(commands)

    def _faulty(self):
        return self.dice.random() < self.fault_rate

    def _obey(self, command):
        if command["type"] == "scale":
            self.goal = command["replicas"]
            return
        (self._check_start if command["type"] == "replica.start" else self._check_stop)(command)
        if not self._faulty() or self.dice.random() < 0.7:
            super()._obey(command)

    def budgets(self):
        rollout = self.spec["rollout"]
        if rollout["strategy"] == "blue_green":
            return self.goal, 0
        surge = share(rollout["max_surge"], self.goal, math.ceil)
        return surge, share(rollout["max_unavailable"], self.goal, math.floor) or int(surge == 0)

    def _check_start(self, start):
        assert start["replica"] not in self.started
        self.started.add(start["replica"])
        assert start["ordinal"] not in self.replicas("ordinal")
        partition = share(self.spec["rollout"]["partition"], self.goal, math.ceil)
        rolling = self.versions_from(partition) - {start["version"]}
        counted = [name for name in self.live if rolling or name not in self.stopped]
        cover = self.goal if self.spec["spot"] else 0
        assert len(counted) + 1 <= self.goal + self.budgets()[0] + cover

    def _check_stop(self, stop):
        ready = {name for name, (_, status) in self.told.items() if status == "ready"} - self.stopped
        self.stopped.add(stop["replica"])
        if stop["replica"] in ready:
            assert len(ready) - 1 >= self.goal - self.budgets()[1]


def any_rollout(dice):
    surge, unavailable = dice.choice([(1, 0), (0, 1), (3, 0), (2, 2), ("25%", "25%"), (0, "25%")])
    return {
        "strategy": dice.choice(["rolling", "rolling", "blue_green"]),
        "max_surge": surge,
        "max_unavailable": unavailable,
        "partition": dice.choice([0, 0, 0, 2, "50%"]),
        "ordinals": dice.choice(["dense", "monotonic"]),
        "rollback_after": dice.choice([3, 1, None]),
        "start_timeout": 60,
    }


def apply_a_version(world, dice):
    world.deploy(**world.spec | {"version": dice.choice(VERSIONS)})


def apply_other_settings(world, dice):
    spot = dice.choice([None, None, None, {"base_on_demand": 1}, {"fallback": False}])
    world.deploy(**world.spec | {"rollout": any_rollout(dice), "spot": spot})


def change_the_load(world, dice):
    world.metric(ongoing=dice.randint(0, 10))


def spoil_versions(world, dice):
    world.broken, world.hanging = dice.sample(VERSIONS, dice.randint(0, 2)), dice.sample(VERSIONS, dice.randint(0, 1))


def spoil_the_network(world, dice):
    world.fault_rate = dice.choice([0.0, 0.1, 0.4])


def harm_a_replica(world, dice):
    if world.live:
        name, fate = dice.choice(list(world.live)), dice.choice(["failed", "unready", "stopped", "vanished"])
        if fate == "vanished":
            del world.live[name]
        else:
            world.report(name, fate)


def retry(world, dice):
    world.tell("rollout.retry")


def restart(world, dice):
    world.replay.restart()


def lose_the_store(world, dice):
    world.run(1)
    world.lose_state()


WEIGHTS = {
    apply_a_version: 4,
    apply_other_settings: 2,
    change_the_load: 5,
    spoil_versions: 2,
    spoil_the_network: 2,
    harm_a_replica: 4,
    retry: 1,
    restart: 3,
    lose_the_store: 0.5,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_deployment_keeps_its_budgets_and_converges(seed):
    world = UnreliableWorld(seed)
    dice = world.dice
    world.manage(initial_replicas=dice.randint(1, 8), min_replicas=0, rollout=any_rollout(dice), spot=None)
    for step in dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        world.run(dice.choice([0, 1, 4, 12, 12, 40]))
        print(world.t, step.__name__)
        step(world, dice)

    world.fault_rate = 0.0
    world.settle()
    if (good := world.status()["fleet"]["last_good"]) and good not in (*world.broken, *world.hanging):
        assert world.replicas("status").count("ready") >= world.goal - world.budgets()[1]

    world.broken, world.hanging = [], []
    assert_it_falls_silent(world)

    rollout = any_rollout(dice) | {"partition": 0}
    world.deploy(**world.spec | {"version": "last", "rollout": rollout})
    assert_it_falls_silent(world)
    assert world.replicas("version") == ["last"] * world.goal
    if (rollout["strategy"], rollout["ordinals"]) == ("rolling", "dense"):
        assert world.replicas("ordinal") == list(range(world.goal))


def assert_it_falls_silent(world):
    world.settle()
    settled = len(world.commands)
    world.run(400, step=20)
    assert world.commands[settled:] == []
    status, rolled_back = world.status(), "RolledBack" in world.conditions()
    assert world.replicas("status") == ["ready"] * world.goal
    assert status["fact"]["replicas"] == status["fact"]["ready"] == world.goal
    assert rolled_back or status["fleet"]["version"] == world.spec["version"]
    partition = 0 if rolled_back else share(world.spec["rollout"]["partition"], world.goal, math.ceil)
    assert world.versions_from(partition) <= {status["fleet"]["version"]}
