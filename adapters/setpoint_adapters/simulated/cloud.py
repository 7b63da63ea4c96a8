"""The simulated cloud as a whole: commands and a time in, events out. It has no clock and does no I/O."""

from collections import Counter, defaultdict
from math import inf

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
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import Observation, Watched, WatchedPool

_FORGET_EVERY_S = 600.0


class Cloud:
    def __init__(self, seed: int = 0, profile: FaultProfile | None = None) -> None:
        self.profile = profile = profile or FaultProfile()
        self._sampler = sampler = FaultSampler(seed)
        self._provider = Provider(sampler, profile)
        self._deployments: defaultdict[tuple[str, str], Deployment] = defaultdict(lambda: Deployment(sampler, profile))
        self._forgot_at = -inf

    def carry_out(self, command: Command, now: float) -> list[Event]:
        """A repeat changes nothing and gets the same answer. A lost reply raises `Unreachable`, after acting."""
        self._forget(now)
        revealed = self._act(command, now)
        if self.profile.lost_reply and self._sampler.about("reply", command.id, now).random() < self.profile.lost_reply:
            raise Unreachable("the simulated cloud's reply was lost")
        return revealed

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
        """Those that are being paid for."""
        return self._provider.live(now)

    def tenants(self, instance: Instance, now: float) -> list[Replica]:
        replicas = (replica for deployment in self._deployments.values() for replica in deployment.live(now))
        return [replica for replica in replicas if any(host is instance for host in replica.hosts)]

    def used(self, instance: Instance, now: float) -> dict[str, float]:
        """What the live replicas on it have asked for. Nothing here keeps that within what it offers."""
        used: Counter[str] = Counter()
        for order in (tenant.order for tenant in self.tenants(instance, now)):
            for place in order.placement:
                if place.cloud_id == instance.cloud_id:
                    used.update(order.roles[place.role].resources if place.role else order.resources)
        return dict(used)

    def _act(self, command: Command, now: float) -> list[Event]:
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
                return [self._give_back(command, now)]
        return []

    def _give_back(self, command: InstanceDrain | InstanceTerminate, now: float) -> Event:
        instance = self._provider.instances.get(command.cloud_id)
        if instance is None:
            pool, cloud_id = command.pool, command.cloud_id
            return InstanceStatus(ts=now, pool=pool, cloud_id=cloud_id, node_type="unknown", status="terminated")
        if isinstance(command, InstanceTerminate):
            return self._provider.terminate(instance, command, now)
        takes_s = self._sampler.about("drain", instance.cloud_id).uniform(*self.profile.stop_s)
        for tenant in self.tenants(instance, now):
            tenant.stop(now, takes_s)
        instance.drained_at = min(instance.drained_at, now + takes_s)
        return instance.report(now)

    def _forget(self, now: float) -> None:
        if now >= self._forgot_at + _FORGET_EVERY_S:
            self._forgot_at = now
            self._provider.forget(now)
            for deployment in self._deployments.values():
                deployment.forget(now)
