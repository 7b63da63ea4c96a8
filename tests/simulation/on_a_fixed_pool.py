"""The same faults, for apps that share a fixed pool: `python -m simulation.on_a_fixed_pool FIRST [COUNT]`."""

import asyncio
import sys
from dataclasses import replace
from random import Random
from unittest.mock import patch

from setpoint.core.engine.engine import Engine
from setpoint_schemas import commands, decode_command, encode, events
from setpoint_schemas.messages import BudgetGrant, BudgetRequest, Want
from simulation.checker import records_of
from simulation.run import main, simulate
from simulation.users import COMMON, RAY, Users
from simulation.world import EACH_SECOND, START, Plan, World
from support.budget_promises import checking_each_decision, holds_pinned_room
from support.budgets import fair_division

CAPACITY = {"gpu": 12}
GPUS = {"chat": 1, "embed": 0.5, "vision": 2}
FINAL_LOADS = {"chat": 5, "embed": 8, "vision": 4}
LONG_S = 150  # A pool moves nothing for 90s after a flush, so only a longer run has faults after that.


class Rivals(Users):
    """Loads that together pass the capacity, and an operator who changes priorities, weights, minimums and pins."""

    async def run(self):
        bus = self.world.bus
        await self.send(events.Apply, spec={"pool": "fleet", "capacity": CAPACITY})
        while "fleet" not in await bus.specs():  # noqa: ASYNC110  A pool that does not exist yet limits nothing.
            await asyncio.sleep(0.5)
        for app in GPUS:
            await self._apply(app)
        while not self.quiet:
            faulty = self.world.faulty
            if faulty and self.random.random() < 0.3:
                await self._apply(self.random.choice(list(GPUS)))
            if faulty and self.random.random() < 0.15:
                await self.send(events.Pin, app="chat", deployment="llm", replicas=self.random.choice([None, None, 7]))
            for app in GPUS:
                load = self.random.choice([0, 2, 8]) if faulty else FINAL_LOADS[app]
                await self.send(events.Metric, app=app, deployment="llm", source="gateway", ongoing=load)
            await asyncio.sleep(self.random.uniform(1, 3) if faulty else 5)

    async def _apply(self, app):
        deployment = COMMON | {
            "control": "replicas" if app == "vision" else "count",
            "policy": RAY | {"look_back_period_s": 0},
            "min_replicas": self.random.choice([0, 1, 3]),
            "max_replicas": 9,
            "pool": "fleet",
            "resources": {"gpu": GPUS[app]},
            "priority": self.random.choice([0, 0, 1]),
            "weight": self.random.choice([1, 2]),
        }
        await self.send(events.Apply, spec={"app": app, "deployments": {"llm": deployment}})


class FixedPoolWorld(World):
    users_type, converge_timeout_s = Rivals, 900  # Recovery, and a delayed loan, each take minutes.
    script = "simulation.on_a_fixed_pool"

    async def _unconverged(self):
        specs = await self.bus.specs()
        if GPUS.keys() - specs.keys():
            return "some app has yet to be accepted"
        wants = {}
        for app, load in FINAL_LOADS.items():
            spec, pin = specs[app].app.deployments["llm"], specs[app].pins.get("llm")
            replicas = pin.replicas if pin else load
            wants[app] = Want(spec.resources, replicas, spec.min_replicas, bool(pin), spec.priority, spec.weight)
        running = self.cloud.counts | {"vision": len(self.cloud.replicas)}
        fair = fair_division(CAPACITY, wants)
        return None if running == fair else f"{running} run, and the fair division is {fair}"


def check_capacity(world):
    """Holds the targets to the capacity after each command, in the order in which they were decided."""
    sent = map(decode_command, {record.value for record in records_of(world, world.bus.topics.commands)})
    scales, targets, pinned = [each for each in sent if isinstance(each, commands.Scale)], {}, {}
    for scale in sorted(scales, key=lambda each: (each.seq, each.replicas - (each.previous or 0))):
        pinned[scale.app] = holds_pinned_room(scale, pinned.get(scale.app, False))
        targets[scale.app] = 0 if pinned[scale.app] else scale.replicas
        used = sum(GPUS[app] * count for app, count in targets.items())
        assert used <= CAPACITY["gpu"], f"{scale} overcommits the pool: {targets}"


def losing_messages(plan, lost):
    """Loses some messages between apps and their pool. Every reader of the log loses the same ones."""
    fold = Engine.fold

    def fold_or_lose(engine, event, *times):
        at_risk = isinstance(event, BudgetRequest | BudgetGrant) and event.ts < START + plan.faulty_s
        if at_risk and Random(encode(event)).random() < plan.odds["lost message"]:
            lost.add(encode(event))
        else:
            fold(engine, event, *times)

    return patch.object(Engine, "fold", fold_or_lose)


def plan_of(seed):
    plan = Plan.drawn(seed)
    plan.odds["lost message"] = Random(f"messages {seed}").choice([0, 0.1, 0.3])
    if seed % 4 < 3:
        return plan
    rarer = {fault: odds / 4 for fault, odds in plan.odds.items() if fault in EACH_SECOND}
    return replace(plan, odds=plan.odds | rarer, faulty_s=LONG_S)


def simulate_seed(seed, quiet=True):
    plan, lost = plan_of(seed), set()
    with losing_messages(plan, lost), checking_each_decision():
        world = simulate(plan, quiet=quiet, world_type=FixedPoolWorld)
    check_capacity(world)
    world.faults["lost message"] = len(lost)
    return world


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:]), run=simulate_seed))
