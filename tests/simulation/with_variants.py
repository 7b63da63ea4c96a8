"""The same faults, for variants whose pool a rival keeps taking: `python -m simulation.with_variants FIRST [COUNT]`."""

import asyncio
import sys
from dataclasses import replace

from setpoint_schemas import commands, events
from simulation.cloud import Cloud
from simulation.on_a_fixed_pool import losing_messages
from simulation.run import main, simulate
from simulation.users import RAY, Users
from simulation.world import AT_EACH_RECORD, Plan, World
from support.budget_promises import checking_each_decision
from support.llm_fleet import STEP_S
from support.variants import APP, GPUS, Variants, variants_spec

FAULTY_S = 400  # No replica is released in the first two minutes, or for as long after a gap in the metrics.
FINAL_LOAD = 5
RIVAL = {"policy": RAY, "max_replicas": GPUS, "pool": "fleet", "resources": {"gpu": 1}, "priority": 1}


class Searchers(Users):
    async def run(self):
        world, load = self.world, 1
        world.cloud.variants = variants = Variants(self.random, world.clock.now())
        await self.send(events.Apply, spec={"pool": "fleet", "capacity": {"gpu": GPUS}})
        while "fleet" not in await world.bus.specs():  # noqa: ASYNC110  A pool that does not exist yet limits nothing.
            await asyncio.sleep(0.5)
        await self.send(events.Apply, spec={"app": "chat", "deployments": {"llm": RIVAL}})
        await self.send(events.Apply, spec=variants_spec("fleet", variants.most_cheap))
        while not self.quiet:
            load = self.random.choice([1, 4, GPUS]) if self.random.random() < 0.08 else load
            ongoing = load if world.faulty else FINAL_LOAD
            await self.send(events.Metric, app="chat", deployment="llm", source="gateway", ongoing=ongoing)
            for kind, fields in variants.reports(world.clock.now()):
                await self.send(kind, **fields)
            await asyncio.sleep(STEP_S)


class CloudWithVariants(Cloud):
    async def _carry_out(self, command):
        if not isinstance(command, commands.Scale) or command.app != APP:
            await super()._carry_out(command)
        elif command.seq > self._newest_scale.get(command.deployment, 0):
            self._newest_scale[command.deployment] = command.seq
            self.variants.obey(command, self._bus.clock.now())


class VariantsWorld(World):
    users_type, cloud_type, converge_timeout_s = Searchers, CloudWithVariants, 1800
    script = "simulation.with_variants"

    async def _unconverged(self):
        if (count := self.cloud.counts["chat"]) != FINAL_LOAD:
            return f"chat runs {count} replicas for a load of {FINAL_LOAD}"
        return self.cloud.variants.unconverged(GPUS - FINAL_LOAD)


def simulate_seed(seed, quiet=True):
    plan, lost = Plan.drawn(seed), set()
    odds = {fault: odds if fault in AT_EACH_RECORD else odds / 10 for fault, odds in plan.odds.items()}
    plan = replace(plan, odds=odds | {"lost message": 0.2}, faulty_s=FAULTY_S)
    with losing_messages(plan, lost), checking_each_decision():
        world = simulate(plan, quiet=quiet, world_type=VariantsWorld)
    world.faults.update({"lost message": len(lost), "replaced": world.cloud.variants.replaced})
    return world


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:]), run=simulate_seed))
