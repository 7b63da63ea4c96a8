"""Whatever happens to messages and state, a fixed pool is never overcommitted, and ends up fairly divided.

Variants that share the pool keep their ready capacity, and end up with the cheapest that they can get.
"""

import heapq
from collections import Counter
from itertools import count
from random import Random

import pytest

from setpoint.core.engine.engine import Engine
from setpoint_schemas import commands, events
from setpoint_schemas.messages import Want
from support import variants
from support.budget_promises import MISTAKES, checking_each_decision, holds_pinned_room
from support.budgets import app_spec, fair_division
from support.world import EPOCH

CAPACITY = {"gpu": 16, "cpu": 64}
APPS = "a", "b", "c", "d"
STEP_S = 10
SEEDS = [34, 46, 73, 83]  # In each, an old request reaches a pool that has lost its state.
RECONFIGURING_SEEDS = [0, 1, 2, 3]


class Run:
    """Messages between owners are lost, repeated and delayed. The platform obeys at once.

    With `reconfigures`, an operator also changes the pool, deletes it, and takes deployments through shadow mode.
    """

    def __init__(self, seed, reconfigures, apps=APPS):
        self.reconfigures, self.capacity, self.in_shadow, self.running = reconfigures, CAPACITY, set(), {}
        self.draw, self.engine, self.now, self.faulty = Random(seed), Engine(), EPOCH, True
        self.in_flight, self.order, self.seen = [], count(), Counter()
        self.specs, self.loads, self.pins, self.targets = {}, dict.fromkeys(APPS, 0), {}, {}
        self.set_by_pin = {}
        self.replicas = {app: set() for app in APPS}
        self.shapes = {app: self._shape() for app in APPS}
        self.send(events.Apply, spec={"pool": "gpu", "capacity": CAPACITY})
        for app in apps:
            self._apply(app)

    def send(self, kind, /, **fields):
        self.engine.fold(kind(ts=self.now, **fields), self.now)

    def step(self):
        if self.faulty:
            self._disturb()
        for app in self.specs:
            self._report(app)
        end = self.now + STEP_S
        while (now := min(self.engine.next_due(), self.in_flight[0][0] if self.in_flight else end)) < end:
            self.now = max(self.now, now)
            while self.in_flight and self.in_flight[0][0] <= self.now:
                self.engine.fold(heapq.heappop(self.in_flight)[2], self.now)
            self._tick()
        self.now = end

    def wants(self):
        return {
            app: Want(
                self.needs(app),
                self.pins.get(app, max(self.loads[app], spec["min_replicas"])),
                spec["min_replicas"],
                app in self.pins,
                spec["priority"],
                spec["weight"],
            )
            for app, spec in self.specs.items()
            if app not in self.in_shadow
        }

    def needs(self, app):
        shape = self.shapes[app]
        role = shape.get("roles", {}).get("shard", {"count": 1, **shape})
        return {name: amount * role["count"] for name, amount in role["resources"].items()}

    def _shape(self):
        resources = {"gpu": self.draw.choice([0.5, 1, 1, 2]), "cpu": self.draw.choice([1, 4, 8])}
        group = {"control": "replicas", "roles": {"shard": {"count": 2, "resources": resources}}}
        return self.draw.choice([{}, {}, {"control": "replicas"}, group]) | {"resources": resources}

    def _apply(self, app, mode="active"):
        choices = {"min_replicas": [0, 1, 3], "priority": [0, 0, 5], "weight": [1, 2]}
        self.specs[app] = {name: self.draw.choice(values) for name, values in choices.items()}
        self.in_shadow = self.in_shadow - {app} if mode == "active" else self.in_shadow | {app}
        spec = app_spec(app, mode=mode, **self.specs[app], **self.shapes[app])
        self.send(events.Apply, id=str(next(self.order)), spec=spec)

    def _reconfigure(self, app):
        if self.draw.random() < 0.5 and "control" not in self.shapes[app]:
            self._apply(app, "shadow")
            self.targets.pop(app, None)
            return
        if self.draw.random() < 0.3:
            self.send(events.Delete, id=str(next(self.order)), pool="gpu")
            self._tick()
        self.capacity = self.draw.choice([CAPACITY, {"gpu": 9.5, "cpu": 64}, {"gpu": 16, "cpu": 20}])
        self.send(events.Apply, id=str(next(self.order)), spec={"pool": "gpu", "capacity": self.capacity})

    def _disturb(self):
        draw = self.draw
        self.loads[app := draw.choice(APPS)] = draw.choice([0, 1, 4, 9, 20])
        match draw.randrange(40):
            case 0 | 1 | 2 | 3:
                self._apply(app)
            case 4 | 5 if app in self.specs:
                self.pins[app] = draw.choice([None, None, 2, 12])
                self.send(events.Pin, app=app, deployment="api", replicas=self.pins[app])
                self.pins = {name: pin for name, pin in self.pins.items() if pin is not None}
            case 6 if app in self.specs and "control" not in self.shapes[app]:
                self.send(events.Delete, app=app)
                for gone in (self.specs, self.pins, self.targets, self.running):
                    gone.pop(app, None)
            case 7 | 8 | 9:
                self._restart()
            case 10:
                self._lose_state(draw.choice([["gpu"], [app], ["gpu", *APPS]]))
            case 11 | 12 | 13 if self.reconfigures:
                self._reconfigure(app)

    def _restart(self):
        before, self.engine = self.engine, Engine()
        for name in before.names():
            self.engine.restore(name, before.snapshot(name))

    def _lose_state(self, names):
        self.seen["loss of state"] += 1
        for owner in map(self.engine.owner, names):
            if owner.state is not None:
                self.engine.recover(owner.accepted(), self.now)

    def _report(self, app):
        of = {"app": app, "deployment": "api"}
        self.send(events.Metric, **of, source="edge", ongoing=self.loads[app])
        if "control" in self.shapes[app]:
            for replica in sorted(self.replicas[app]):
                self.send(events.ReplicaStatus, **of, replica=replica, status="ready")
            self.send(events.Inventory, **of, ids=sorted(self.replicas[app]))
        else:
            self.send(events.ScaleObserved, **of, replicas=self.running.get(app, 0), ready=self.running.get(app, 0))

    def _tick(self):
        effects = self.engine.tick(self.now)
        assert not effects.faults, effects.faults
        for command in effects.commands:
            self._obey(command)
        for message in effects.messages:
            for _ in range(self.draw.choice([0, 1, 1, 1, 1, 2]) if self.faulty else 1):
                delay = self.draw.choice([0, 0, 0, 1, 20]) if self.faulty else 0
                heapq.heappush(self.in_flight, (self.now + delay, next(self.order), message))

    def _obey(self, command):
        match command:
            case commands.ReplicaStart():
                self.replicas[command.app].add(command.replica)
            case commands.ReplicaStop():
                self.replicas[command.app].discard(command.replica)
                self.send(
                    events.ReplicaStatus, app=command.app, deployment="api", replica=command.replica, status="stopped"
                )
            case commands.Scale():
                self.seen[command.reason] += 1
                self.set_by_pin[command.app] = holds_pinned_room(command, self.set_by_pin.get(command.app, False))
                self.targets[command.app] = self.running[command.app] = command.replicas
                unpinned = {app: target for app, target in self.targets.items() if not self.set_by_pin[app]}
                for resource, capacity in CAPACITY.items():
                    used = sum(self.needs(app)[resource] * target for app, target in unpinned.items())
                    assert used <= capacity, f"{command} overcommits {resource}: {self.targets}"


class RunWithVariants(Run):
    """One rival, whose priority is above that of the cheap variant."""

    def __init__(self, seed):
        super().__init__(seed, reconfigures=False, apps=())
        self.variants, self.loads["a"] = variants.Variants(self.draw, self.now), 1
        self.specs["a"], self.shapes["a"] = {}, {"resources": {"gpu": 2, "cpu": 1}}
        self.send(events.Apply, spec=app_spec("a", priority=1, **self.shapes["a"]))
        self.send(events.Apply, spec=variants.variants_spec("gpu", self.variants.most_cheap))

    def _disturb(self):
        match self.draw.randrange(80):
            case 0 | 1 | 2 | 3 | 4:
                self.loads["a"] = self.draw.choice([1, 6, 8])
            case 5 | 6 | 7 | 8:
                self._restart()
            case 9:
                self._lose_state(self.draw.choice([["gpu"], [variants.APP], ["gpu", "a", variants.APP]]))

    def _report(self, app):
        super()._report(app)
        for kind, fields in self.variants.reports(self.now):
            self.send(kind, **fields)

    def _obey(self, command):
        if command.app == variants.APP:
            self.variants.obey(command, self.now)
        else:
            super()._obey(command)


@checking_each_decision()
def run_with_variants(seed):
    world = RunWithVariants(seed)
    for _ in range(150):
        world.step()
    world.faulty, world.loads["a"] = False, 7
    for _ in range(200):
        world.step()
        unconverged = world.variants.unconverged(CAPACITY["gpu"] - 2 * 7)
        if not unconverged and world.targets["a"] == 7:
            return world.variants.replaced
    raise AssertionError(f"seed {seed} stays at {world.targets}: {unconverged}")


@checking_each_decision()
def run(seed, reconfigures=False):
    world = Run(seed, reconfigures)
    for _ in range(80):
        world.step()
    world.faulty = False
    for _ in range(200):
        world.step()
        if world.targets == fair_division(world.capacity, world.wants()) and not world.in_flight:
            return world.seen
    pytest.fail(f"seed {seed} stays at {world.targets}, for {world.wants()}")


def test_the_targets_fit_after_every_command_and_converge_on_the_fair_division():
    seen = sum([*map(run, SEEDS), *(run(seed, reconfigures=True) for seed in RECONFIGURING_SEEDS)], Counter())
    assert min(seen["budget"], seen["pin"], seen["loss of state"]) >= len(SEEDS)


@pytest.mark.parametrize(("complaint", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_caught(monkeypatch, complaint, mistake):
    monkeypatch.setattr(*mistake)
    with pytest.raises(AssertionError, match=complaint):
        run(0)


def test_no_variant_goes_before_its_replacement_is_ready_and_what_one_cannot_get_spills_over():
    assert sum(map(run_with_variants, range(2))) >= 2


@pytest.mark.parametrize(("complaint", "mistake"), variants.MISTAKES.items(), ids=variants.MISTAKES)
def test_a_mistake_of_the_variants_is_caught(monkeypatch, complaint, mistake):
    monkeypatch.setattr(*mistake)
    with pytest.raises(AssertionError, match=complaint):
        run_with_variants(0)
