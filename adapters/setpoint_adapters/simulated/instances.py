"""The simulated cloud's machines."""

from dataclasses import dataclass
from math import inf
from random import Random
from typing import Literal

from setpoint_adapters.simulated.faults import REMEMBERED_S, FaultProfile, FaultSampler
from setpoint_schemas.commands import InstanceLaunch, InstanceTerminate
from setpoint_schemas.events import Event, InstanceStatus, LaunchFailed, TerminateFailed
from setpoint_schemas.specs import NodeType


@dataclass(kw_only=True)
class Instance:
    """One machine. Its status follows from its times, so nothing has to run for the status to change."""

    cloud_id: str
    pool: str
    node_type: str
    spec: NodeType
    request_id: str | None
    launched_at: float
    running_at: float
    drained_at: float = inf
    noticed_at: float = inf
    ended_at: float = inf

    def status(self, now: float) -> Literal["pending", "running", "interrupted", "drained", "terminated"]:
        if now >= self.ended_at:
            return "terminated"
        if now >= self.drained_at:
            return "drained"
        if now >= self.noticed_at:
            return "interrupted"
        return "running" if now >= self.running_at else "pending"

    def report(self, now: float) -> InstanceStatus:
        return InstanceStatus(
            ts=now,
            pool=self.pool,
            cloud_id=self.cloud_id,
            node_type=self.node_type,
            status=self.status(now),
            request_id=self.request_id,
        )

    def interrupt(self, at: float, notice_s: float) -> None:
        self.noticed_at = min(self.noticed_at, at)
        self.end(at + notice_s)

    def end(self, at: float) -> None:
        self.ended_at = min(self.ended_at, at)


@dataclass(frozen=True)
class _Launch:
    at: float
    instances: list[Instance]
    code: str


class Provider:
    """Launches and terminates the instances of every pool."""

    def __init__(self, sampler: FaultSampler, profile: FaultProfile) -> None:
        self.instances: dict[str, Instance] = {}
        self._sampler = sampler
        self._profile = profile
        self._launches: dict[tuple[str, str, str], _Launch] = {}

    def live(self, now: float) -> list[Instance]:
        return [each for each in self.instances.values() if now < each.ended_at]

    def launch(self, command: InstanceLaunch, now: float) -> list[Event]:
        events: list[Event] = []
        for node_type, wanted in command.shape.items():
            token = (command.pool, command.request_id, node_type)
            if token not in self._launches:
                self._launches[token] = self._allocate(
                    command, node_type, self._sampler.random_for("launch", *token), now
                )
            launch = self._launches[token]
            events += [each.report(now) for each in launch.instances]
            if missing := wanted - len(launch.instances):
                failed = LaunchFailed(
                    ts=now,
                    id=f"{command.id}/{node_type}",  # Counts add up, so a repeat must not count.
                    pool=command.pool,
                    request_id=command.request_id,
                    node_type=node_type,
                    count=missing,
                    code=launch.code,
                    message=f"launched {len(launch.instances)} of {wanted}",
                )
                events.append(failed)
        return events

    def terminate(self, instance: Instance, command: InstanceTerminate, now: float) -> Event:
        draw = self._sampler.random_for("terminate", command.id)
        if now < instance.ended_at and draw.random() < self._profile.failed_termination:
            return TerminateFailed(ts=now, pool=instance.pool, cloud_id=instance.cloud_id, code="InternalError")
        instance.end(now)
        return instance.report(now)

    def forget(self, now: float) -> None:
        self.instances = {name: each for name, each in self.instances.items() if now < each.ended_at + REMEMBERED_S}
        self._launches = {token: launch for token, launch in self._launches.items() if now < launch.at + REMEMBERED_S}

    def _allocate(self, command: InstanceLaunch, node_type: str, draw: Random, now: float) -> _Launch:
        profile, live, wanted = self._profile, self.live(now), command.shape[node_type]
        available = wanted
        if draw.random() < profile.shortage:
            available = 0
        elif wanted > 1 and draw.random() < profile.partial_fill:
            available = draw.randrange(1, wanted)
        if node_type in profile.capacity:
            taken = sum(each.node_type == node_type for each in live)
            available = min(available, max(profile.capacity[node_type] - taken, 0))
        allowed = available if profile.quota is None else min(available, max(profile.quota - len(live), 0))
        instances = [self._boot(command, node_type, draw, now) for _ in range(allowed)]
        return _Launch(
            now, instances, "InstanceLimitExceeded" if allowed < available else "InsufficientInstanceCapacity"
        )

    def _boot(self, command: InstanceLaunch, node_type: str, draw: Random, now: float) -> Instance:
        profile = self._profile
        instance = Instance(
            cloud_id=f"i-{draw.getrandbits(48):012x}",
            pool=command.pool,
            node_type=node_type,
            spec=command.node_types[node_type],
            request_id=command.request_id,
            launched_at=now,
            running_at=inf if draw.random() < profile.stuck_boot else now + draw.uniform(*profile.boot_s),
        )
        if instance.spec.market == "spot" and profile.spot_lifetime_s:
            instance.interrupt(instance.running_at + draw.expovariate(1 / profile.spot_lifetime_s), profile.notice_s)
        self.instances[instance.cloud_id] = instance
        return instance
