import subprocess
import sys

# In a process of its own, because it changes the collector's settings.
SCRIPT = """
import asyncio, gc, sys, weakref
from setpoint.worker import gc_tuning

class Cycle:
    def __init__(self):
        self.me = self

async def main():
    gc_tuning.STEP_S, gc_tuning.STEPS_PER_CHECK = 0, 1
    task = asyncio.create_task(gc_tuning.collect_in_steps())

    async def outlives_some_steps(reference):
        for _ in range(5):
            await asyncio.sleep(0)
        return reference() is not None

    await asyncio.sleep(0)
    assert not await outlives_some_steps(weakref.ref(Cycle()))
    kept = Cycle()
    old = weakref.ref(kept)
    assert await outlives_some_steps(old)
    del kept
    assert await outlives_some_steps(old)
    grown = [object() for _ in range(sys.getallocatedblocks())]
    assert not await outlives_some_steps(old)

asyncio.run(main())
"""


def test_young_cycles_go_at_the_next_step_and_old_ones_once_memory_has_grown():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
