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


class SteppedCollector:
    """Takes over from the interpreter's own schedule. `step` is to be called every `STEP_S`."""

    def __init__(self) -> None:
        gc.freeze()
        gc.set_threshold(*BACKSTOP)
        self._steps, self._blocks = 0, sys.getallocatedblocks()

    def step(self) -> None:
        gc.collect(1)
        self._steps += 1
        if self._steps % STEPS_PER_CHECK == 0 and sys.getallocatedblocks() > self._blocks * GROWTH:
            gc.collect()
            self._blocks = sys.getallocatedblocks()


async def collect_in_steps() -> None:
    collector = SteppedCollector()
    while True:
        await asyncio.sleep(STEP_S)
        collector.step()
