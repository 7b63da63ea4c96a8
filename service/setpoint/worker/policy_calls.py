"""Runs custom policies off the event loop, and writes their answers to the log."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import structlog

from setpoint.core.base.policy_call import PolicyCall
from setpoint.runtime.policy_runner import PolicyRunner
from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

THREADS = 16

logger = structlog.get_logger()


class PolicyCalls:
    """A queue of calls to custom policies, and the threads that answer them."""

    def __init__(self, bus: Bus, runner: PolicyRunner) -> None:
        self._bus = bus
        self._runner = runner
        self._waiting: dict[tuple[str, str | None], PolicyCall] = {}
        self._queue: asyncio.Queue[tuple[str, str | None]] = asyncio.Queue()

    def request(self, call: PolicyCall) -> None:
        """Queues a call. It replaces a waiting call for the same deployment, so the queue is bounded."""
        if (key := (call.app, call.deployment)) not in self._waiting:
            self._queue.put_nowait(key)
        self._waiting[key] = call

    async def run(self) -> None:
        threads = ThreadPoolExecutor(THREADS, "policy")  # Not the loop's own, which name look-ups need.
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(THREADS):
                    tasks.create_task(self._answer(threads))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    async def _answer(self, threads: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        while True:
            call = self._waiting.pop(await self._queue.get())
            answer = await loop.run_in_executor(threads, self._runner.answer, call, self._bus.clock.now())
            try:
                await self._bus.publish([answer])
            except (Unreachable, Refused) as error:
                logger.warning("lost a policy's answer, so it will be asked again", app=call.app, error=str(error))
