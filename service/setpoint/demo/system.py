"""The whole system in one process, and all that the script can do to it or see of it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from setpoint.actuators import Actuator
from setpoint.backtest.hardware import HARDWARE
from setpoint.demo.gateway import Gateway
from setpoint.demo.llm_service import LlmService
from setpoint.demo.specs import APP, ASSISTANT, BATCH, BATCH_BACKLOG, DEPLOYMENT, POOL
from setpoint.storage.reader import StateReader
from setpoint.worker.worker import Worker
from setpoint_adapters.bus import Bus
from setpoint_adapters.memory import MemoryLog, MemoryStore
from setpoint_adapters.simulated import Cloud, FaultProfile, Simulated
from setpoint_schemas import decode_command
from setpoint_schemas.commands import Command, Scale
from setpoint_schemas.events import Metric
from setpoint_schemas.ports import Clock
from setpoint_schemas.signing import Keyring
from setpoint_schemas.status import AppStatus, DeploymentStatus
from setpoint_schemas.topics import Topics

PARTITIONS = 2
KEPT_COMMANDS = 2000


class System:
    def __init__(self, bus: Bus, seed: int, tasks: asyncio.TaskGroup) -> None:
        self.bus = bus
        self.clock = bus.clock
        self.began_at = bus.clock.now()
        self.store = MemoryStore()
        self.state = StateReader(self.store, PARTITIONS)
        self.cloud = Cloud(seed, FaultProfile(boot_s=(18, 30), start_s=(8, 14)))
        self.deployment = self.cloud.deployment(APP, DEPLOYMENT)
        self.gateway = Gateway(seed)
        self.assistant = LlmService(ASSISTANT, {DEPLOYMENT: HARDWARE["llama2-70b-4xh100"]}, self.cloud, seed)
        self.commands: deque[Command] = deque(maxlen=KEPT_COMMANDS)  # Those of `APP` and `POOL`.
        self.target = 0
        self._tasks = tasks
        self._worker: asyncio.Task[None] | None = None
        actuator = Actuator(bus, Simulated(self.cloud, bus.clock), "simulated")
        loops = actuator.run(asyncio.Event()), self._generate_traffic(), self._read_commands()
        self._loops = [tasks.create_task(loop) for loop in loops]
        self.start_worker()

    @property
    def ready(self) -> int:
        return self.deployment.ready(self.clock.now())

    @property
    def hourly_cost(self) -> float:
        return sum(instance.spec.price for instance in self.cloud.instances(self.clock.now()))

    @property
    def worker_is_up(self) -> bool:
        return self._worker is not None

    async def status(self, app: str) -> DeploymentStatus:
        status = await self.state.status(app)
        assert isinstance(status, AppStatus)
        return status.deployments[DEPLOYMENT]

    def start_worker(self) -> None:
        self._worker = self._tasks.create_task(Worker(self.bus, self.store).run(asyncio.Event()))

    def kill_worker(self) -> None:
        """Cancels the worker, which gets no chance to save anything."""
        if self._worker:
            self._worker.cancel()
        self._worker = None

    def close(self) -> None:
        self.kill_worker()
        for loop in self._loops:
            loop.cancel()

    async def _generate_traffic(self) -> None:
        """Generates traffic by the clock and not by iterations, so that a busy machine does not thin the traffic."""
        served_until = self.clock.now()
        while True:
            await self.clock.sleep(served_until + 1 - self.clock.now())
            served_until += 1
            await self.bus.publish(self._serve_a_second(served_until))

    def _serve_a_second(self, now: float) -> list[Metric]:
        return [
            self.gateway.serve_a_second(self.deployment.ready(now), now),
            *self.assistant.serve_a_second(now),
            Metric(ts=now, app=BATCH, deployment=DEPLOYMENT, source="queue", queued=BATCH_BACKLOG),
        ]

    async def _read_commands(self) -> None:
        async with self.bus.log.read(self.bus.topics.commands, dict.fromkeys(range(PARTITIONS), 0)) as reader:
            while True:
                for records in (await reader.poll(60)).values():
                    for record in records:
                        self._note(decode_command(record.value or b""))

    def _note(self, command: Command) -> None:
        if command.owner in (APP, POOL) and command not in self.commands:  # Delivery is at least once.
            self.commands.append(command)
            if isinstance(command, Scale):
                self.target = command.replicas


@asynccontextmanager
async def open_system(clock: Clock, seed: int) -> AsyncIterator[System]:
    bus = await Bus.open(MemoryLog(clock, retention=5000), Topics(), Keyring([]), clock, PARTITIONS)
    async with asyncio.TaskGroup() as tasks:
        system = System(bus, seed, tasks)
        try:
            yield system
        finally:
            system.close()
