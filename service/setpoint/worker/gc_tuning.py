"""Runs Python's cycle collector in small steps, because everything stops while the collector works.

Left alone, the collector waits until the count of objects has grown. A busy worker replaces state without growing, so
by then the youngest generation holds most owners' state.
"""

import asyncio
import gc
import sys

STEP_S = 0.2
STEPS_PER_CHECK = 50
GROWTH = 1.25  # CPython's own rule for when a full collection is worth its cost.
BACKSTOP = 50_000, 20, 100  # The collector's thresholds, for long stretches with no step, such as loading a partition.


async def collect_in_steps() -> None:
    gc.freeze()
    gc.set_threshold(*BACKSTOP)
    blocks = sys.getallocatedblocks()
    while True:
        for _ in range(STEPS_PER_CHECK):
            await asyncio.sleep(STEP_S)
            gc.collect(1)
        if sys.getallocatedblocks() > blocks * GROWTH:
            gc.collect()
            blocks = sys.getallocatedblocks()
