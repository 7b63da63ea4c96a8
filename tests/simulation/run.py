"""Run seeds: `PYTHONPATH=tests python -m simulation.run FIRST [COUNT]`. One seed alone also prints its log."""

import json
import sys
from collections import Counter
from contextlib import nullcontext

from structlog.testing import capture_logs

from simulation.checker import check
from simulation.world import Plan, World
from support.virtual_time import run_virtually


def simulate(plan, store=None, quiet=True, world_type=World, **options):
    async def run():
        await world.run()
        await check(world)

    world = world_type(plan, store, **options)
    with capture_logs() if quiet else nullcontext([]) as logs:
        try:
            run_virtually(run())
            assert not (errors := [line for line in logs if line["log_level"] == "error"]), errors[0]
        except Exception as error:
            error.add_note(f"seed {plan.seed}; repeat it with: PYTHONPATH=tests python -m {world.script} {plan.seed}")
            raise
    return world


def simulate_seed(seed, quiet):
    return simulate(Plan.drawn(seed), quiet=quiet)


def main(first, count=1, run=simulate_seed):
    faults, failed = Counter(), []
    for seed in range(first, first + count):
        try:
            faults += run(seed, quiet=count > 1).faults
        except Exception as error:
            if count == 1:
                raise
            failed.append(seed)
            print(f"seed {seed}: {error!r:.300}", flush=True)
        if (done := seed - first + 1) % 500 == 0:
            print(f"{done} seeds run, {len(failed)} failed", flush=True)
    print(json.dumps({"seeds": count, "failed": failed, "faults": faults}))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
