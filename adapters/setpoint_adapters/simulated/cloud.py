"""The simulated cloud as a whole, and its `Platform`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import inf

from msgspec.structs import replace

from setpoint_adapters.simulated.deployments import Deployment, Replica
from setpoint_adapters.simulated.faults import LISTED_AFTER_END_S, FaultProfile, FaultSampler
from setpoint_adapters.simulated.instances import Instance, Provider
from setpoint_schemas.commands import (
    Command,
    ConfigUpdate,
    InstanceDrain,
    InstanceLaunch,
    InstanceTerminate,
    ReplicaStart,
    ReplicaStop,
    Scale,
)
from setpoint_schemas.events import Event, InstanceStatus
from setpoint_schemas.ports import Clock, Unreachable
from setpoint_schemas.ports.platform import Observation, Platform, Watched, WatchedPool

_FORGET_EVERY_S = 600.0
_WATCH_EVERY_S = 1.0


class Cloud:
    """Takes commands and a time, and returns events. It has no clock and does no I/O."""

    def __init__(self, seed: int = 0, profile: FaultProfile | None = None) -> None:
        self.profile = profile = profile or FaultProfile()
        self._sampler = sampler = FaultSampler(seed)
        self._provider = Provider(sampler, profile)
        self._deployments: defaultdict[tuple[str, str], Deployment] = defaultdict(lambda: Deployment(sampler, profile))
        self._forgot_at = -inf

    def carry_out(self, command: Command, now: float) -> list[Event]:
        """Act on a command. A repeat gets the same answer. A lost reply raises `Unreachable`, after acting."""
        self._forget(now)
        events = self._execute(command, now)
        if (
            self.profile.lost_reply
            and self._sampler.random_for("reply", command.id, now).random() < self.profile.lost_reply
        ):
            raise Unreachable("the simulated cloud's reply was lost")
        return events

    def observe(self, watched: Watched, now: float) -> Observation:
        if not isinstance(watched, WatchedPool):
            return self.deployment(watched.app, watched.deployment).observe(watched, now)
        own = (each for each in self._provider.instances.values() if each.pool == watched.pool)
        listed = [each for each in own if now < each.ended_at + LISTED_AFTER_END_S]
        return Observation(
            [each.report(now) for each in listed], [each.cloud_id for each in listed if now < each.ended_at]
        )

    def deployment(self, app: str, deployment: str) -> Deployment:
        return self._deployments[app, deployment]

    def instances(self, now: float) -> list[Instance]:
        """The instances that are being paid for."""
        return self._provider.live(now)

    def replicas_on(self, instance: Instance, now: float) -> list[Replica]:
        replicas = (replica for deployment in self._deployments.values() for replica in deployment.live(now))
        return [replica for replica in replicas if any(host is instance for host in replica.hosts)]

    def used(self, instance: Instance, now: float) -> dict[str, float]:
        """The resources that an instance's live replicas asked for, which may be more than the instance offers."""
        used: Counter[str] = Counter()
        for start_command in (replica.start_command for replica in self.replicas_on(instance, now)):
            for place in start_command.placement:
                if place.cloud_id == instance.cloud_id:
                    used.update(start_command.roles[place.role].resources if place.role else start_command.resources)
        return dict(used)

    def _execute(self, command: Command, now: float) -> list[Event]:
        match command:
            case Scale(app=app, deployment=name):
                self.deployment(app, name).scale(command, now)
            case ReplicaStart(app=app, deployment=name):
                self.deployment(app, name).start(command, self._provider.instances, now)
            case ReplicaStop(app=app, deployment=name):
                return self.deployment(app, name).stop(command, now)
            case ConfigUpdate(app=app, deployment=name):
                self.deployment(app, name).configure(command, now)
            case InstanceLaunch():
                return self._provider.launch(command, now)
            case InstanceDrain() | InstanceTerminate():
                return [self._release(command, now)]
        return []

    def _release(self, command: InstanceDrain | InstanceTerminate, now: float) -> Event:
        instance = self._provider.instances.get(command.cloud_id)
        if instance is None:
            pool, cloud_id = command.pool, command.cloud_id
            return InstanceStatus(ts=now, pool=pool, cloud_id=cloud_id, node_type="unknown", status="terminated")
        if isinstance(command, InstanceTerminate):
            return self._provider.terminate(instance, command, now)
        takes_s = self._sampler.random_for("drain", instance.cloud_id).uniform(*self.profile.stop_s)
        for replica in self.replicas_on(instance, now):
            replica.stop(now, takes_s)
        instance.drained_at = min(instance.drained_at, now + takes_s)
        return instance.report(now)

    def _forget(self, now: float) -> None:
        if now >= self._forgot_at + _FORGET_EVERY_S:
            self._forgot_at = now
            self._provider.forget(now)
            for deployment in self._deployments.values():
                deployment.forget(now)


class Simulated(Platform):
    """The `Platform` port, on a simulated cloud."""

    def __init__(self, cloud: Cloud, clock: Clock) -> None:
        self._cloud = cloud
        self._clock = clock

    def serves(self, watched: Watched) -> bool:
        return True

    async def carry_out(self, command: Command, now: float) -> Sequence[Event]:
        return self._cloud.carry_out(command, now)

    async def observe(self, watched: Watched, now: float) -> Observation:
        return self._cloud.observe(watched, now)

    async def watch(self, watched: Watched, changed: Callable[[], None]) -> None:
        before = None
        while True:
            await self._clock.sleep(_WATCH_EVERY_S)
            facts = [replace(each, ts=0.0) for each in self._cloud.observe(watched, self._clock.now()).reports]
            if facts != before:
                changed()
            before = facts
