"""What runs on the simulated cloud: counted replicas, managed replicas, and a backend's config."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Literal

from setpoint_adapters.simulated.faults import LISTED_AFTER_END_S, REMEMBERED_S, FaultProfile, FaultSampler
from setpoint_adapters.simulated.instances import Instance
from setpoint_schemas.commands import ConfigUpdate, ReplicaStart, ReplicaStop, Scale
from setpoint_schemas.config_paths import updated
from setpoint_schemas.events import ConfigObserved, Event, ReplicaStatus, ScaleObserved
from setpoint_schemas.ports.platform import Observation, WatchedDeployment
from setpoint_schemas.values import Opaque


@dataclass(kw_only=True)
class Replica:
    """One managed replica. Its status follows from its times and those of its hosts."""

    start_command: ReplicaStart
    hosts: list[Instance]
    ready_at: float
    fails_at: float = inf
    stopping_at: float = inf
    stopped_at: float = inf

    @property
    def ended_at(self) -> float:
        return min(self.fails_at, self.stopped_at, *(host.ended_at for host in self.hosts))

    def status(self, now: float) -> Literal["starting", "ready", "unready", "failed", "stopped"]:
        if now >= (ended_at := self.ended_at):
            return "failed" if ended_at == self.fails_at else "stopped"
        if now >= self.stopping_at:
            return "unready"
        return "ready" if now >= self.ready_at else "starting"

    def report(self, now: float) -> ReplicaStatus:
        start_command = self.start_command
        return ReplicaStatus(
            ts=now,
            app=start_command.app,
            deployment=start_command.deployment,
            replica=start_command.replica,
            status=self.status(now),
            version=start_command.version,
            ordinal=start_command.ordinal,
            placement=start_command.placement or None,
        )

    def stop(self, now: float, takes_s: float) -> None:
        self.stopping_at = min(self.stopping_at, now)
        self.stopped_at = min(self.stopped_at, now + takes_s)


class Deployment:
    def __init__(self, sampler: FaultSampler, profile: FaultProfile) -> None:
        self.counted: list[float] = []  # Under `control: count`: when each replica is ready, soonest first.
        self.replicas: dict[str, Replica] = {}
        self.config: Opaque = {}
        self._sampler = sampler
        self._profile = profile
        self._scaled_seq = self._configured_seq = -1
        self._busy_until = -inf

    def live(self, now: float) -> list[Replica]:
        return [each for each in self.replicas.values() if now < each.ended_at]

    def ready(self, now: float) -> int:
        """How many replicas can serve, under either kind of control."""
        managed = sum(each.status(now) == "ready" for each in self.replicas.values())
        return managed + sum(now >= ready_at for ready_at in self.counted)

    def scale(self, command: Scale, now: float) -> None:
        if command.control == "count" and command.seq > self._scaled_seq:
            self._scaled_seq, draw = command.seq, self._sampler.random_for("scale", command.id)
            added = (now + draw.uniform(*self._profile.start_s) for _ in range(command.replicas - len(self.counted)))
            self.counted = sorted([*self.counted, *added])[: command.replicas]

    def start(self, command: ReplicaStart, instances: Mapping[str, Instance], now: float) -> None:
        if command.replica in self.replicas:
            return
        profile, draw = self._profile, self._sampler.random_for("start", command.app, command.replica)
        hosts = [instances[place.cloud_id] for place in command.placement if place.cloud_id in instances]
        replica = Replica(start_command=command, hosts=hosts, ready_at=now + draw.uniform(*profile.start_s))
        if len(hosts) < len(command.placement):
            replica.fails_at = now
        elif command.version in profile.bad_versions or draw.random() < profile.failed_start:
            replica.fails_at = replica.ready_at
        self.replicas[command.replica] = replica

    def stop(self, command: ReplicaStop, now: float) -> list[Event]:
        if replica := self.replicas.get(command.replica):
            replica.stop(
                now, self._sampler.random_for("stop", command.app, command.replica).uniform(*self._profile.stop_s)
            )
            return []
        app, deployment = command.app, command.deployment
        return [ReplicaStatus(ts=now, app=app, deployment=deployment, replica=command.replica, status="stopped")]

    def configure(self, command: ConfigUpdate, now: float) -> None:
        if command.seq > self._configured_seq:
            self._configured_seq = command.seq
            self.config = updated(self.config, command.set, command.unset)
            self._busy_until = now + self._sampler.random_for("config", command.id).uniform(*self._profile.config_s)

    def observe(self, watched: WatchedDeployment, now: float) -> Observation:
        app, deployment = watched.app, watched.deployment
        reports: list[Event] = []
        if watched.has_config:
            busy = now < self._busy_until
            reports.append(ConfigObserved(ts=now, app=app, deployment=deployment, config=self.config, busy=busy))
        if watched.control == "count":
            count, ready = len(self.counted), self.ready(now)
            return Observation(
                [ScaleObserved(ts=now, app=app, deployment=deployment, replicas=count, ready=ready), *reports]
            )
        reports += [each.report(now) for each in self.replicas.values() if now < each.ended_at + LISTED_AFTER_END_S]
        return Observation(reports, [each.start_command.replica for each in self.live(now)])

    def forget(self, now: float) -> None:
        self.replicas = {name: each for name, each in self.replicas.items() if now < each.ended_at + REMEMBERED_S}
