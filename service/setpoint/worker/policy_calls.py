"""Runs custom policies off the event loop, and writes their answers to the log."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import structlog

from setpoint.core.base.policy_call import PolicyCall
from setpoint.runtime.policy_runner import PolicyRunner
from setpoint.worker.wakeup import Wakeup
from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

THREADS = 16
RESERVED_THREADS = 4  # These take only the call of an app that has none running.

logger = structlog.get_logger()


class PolicyCalls:
    """A queue of calls for each app, and the threads that the apps share evenly."""

    def __init__(self, bus: Bus, runner: PolicyRunner) -> None:
        self._bus = bus
        self._runner = runner
        self._waiting: dict[str, dict[str | None, PolicyCall]] = {}  # The app that has waited longest is first.
        self._running: Counter[str] = Counter()
        self._wakeup = Wakeup(bus.clock)

    def request(self, call: PolicyCall) -> None:
        """Queues a call. It replaces a waiting call for the same deployment, so the queue is bounded."""
        self._waiting.setdefault(call.app, {})[call.deployment] = call
        self._wakeup.notify()

    async def run(self) -> None:
        threads = ThreadPoolExecutor(THREADS, "policy")  # Not the loop's own, which name look-ups need.
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    while call := self._take_next():
                        self._running[call.app] += 1
                        tasks.create_task(self._answer(call, threads))
                    await self._wakeup.sleep()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _take_next(self) -> PolicyCall | None:
        """Takes the oldest call of the app with the fewest running, if a thread is free for it."""
        free = THREADS - self._running.total()
        if not free or not self._waiting:
            return None
        app = next((each for each in self._waiting if each not in self._running), None)
        if app is None:
            if free <= RESERVED_THREADS:
                return None
            app = min(self._waiting, key=self._running.__getitem__)
        calls = self._waiting.pop(app)
        call = calls.pop(next(iter(calls)))
        if calls:
            self._waiting[app] = calls
        return call

    async def _answer(self, call: PolicyCall, threads: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        try:
            answer = await loop.run_in_executor(threads, self._runner.answer, call, self._bus.clock.now())
            await self._bus.publish([answer])
        except (Unreachable, Refused) as error:
            logger.warning("lost a policy's answer, so it will be asked again", app=call.app, error=str(error))
        finally:
            self._running -= Counter([call.app])
            self._wakeup.notify()
