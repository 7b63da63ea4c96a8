"""The instances of a pool. Every change of state goes through `InstanceRegistry.move`."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.tick_context import PoolTick
from setpoint.core.base.timing import next_seq
from setpoint.core.pools.packing.resources import NodeCapacity, ResourceShape
from setpoint.core.pools.state.lifecycle import FINAL, MOVES, STAYING, Cause
from setpoint_schemas.commands import InstanceDrain, InstanceTerminate, InstanceTransition
from setpoint_schemas.messages import Notice
from setpoint_schemas.values import InstanceState

MAX_INSTANCES = 50_000
# The largest amount that can be stored. Only adopted replicas can pass a capacity, and so reach this.
MAX_USED = 2**64 - 1


class Instance(Struct, omit_defaults=True, rename=stored_names.INSTANCE):
    """One cloud instance, from when it is queued or adopted until it is gone."""

    id: str
    node_type: str
    price: float
    state: InstanceState
    since: float
    used_at: float  # When the instance began or ceased to run, or its reservations last changed.
    reason: str  # Why the instance was queued or adopted.
    request_id: str | None = None
    launch_id: str | None = None
    requested_at: float | None = None
    cloud_id: str | None = None
    seen_ts: float = 0.0  # The `ts` of the latest report.
    launched_as: NodeCapacity | None = None  # Set only if the node type has been edited since the launch.
    busy: bool = False
    presumed_busy: bool = False
    notice: Notice | None = None
    terminations: int = 0
    code: str | None = None
    used: dict[str, int] = {}
    bundles: dict[str, int] = {}  # The number of bundles reserved here, by the key of their shape.
    replicas: dict[str, int] = {}  # The number of members placed here, by the key of their replica.
    faulty: bool = False  # Replicas fail to start here that start elsewhere.

    @property
    def staying(self) -> bool:
        return self.state in STAYING

    @property
    def offers_room(self) -> bool:
        return self.state in STAYING and self.notice is None

    @property
    def in_service(self) -> bool:
        return self.state == "running" and self.notice is None

    @property
    def empty(self) -> bool:
        return not self.bundles and not self.replicas

    @property
    def foreign(self) -> bool:
        """Whether the instance is busy and was launched by someone else. Setpoint does not end such an instance."""
        return self.busy and self.request_id is None

    @property
    def adopted(self) -> bool:
        return self.requested_at is None and self.cloud_id is not None

    def reserve(self, holders: dict[str, int], key: str, shape: ResourceShape, count: int, now: float) -> None:
        """Reserves room under `key` in `bundles` or `replicas`. A negative count releases room."""
        for name, amount in shape.needs:
            if (used := self.used.get(name, 0)) < MAX_USED:
                self.used[name] = min(used + amount * count, MAX_USED)
        self.used_at = now
        holders[key] = holders.get(key, 0) + count
        if not holders[key]:
            del holders[key]
        if self.empty:
            self.used = {}


class _Transition(Struct, frozen=True, array_like=True):
    """A transition that has yet to be sent."""

    instance: str
    node_type: str
    before: InstanceState | None
    after: InstanceState
    request_id: str | None
    cloud_id: str | None
    reason: str
    code: str | None


class InstanceRegistry(Struct, rename=stored_names.INSTANCE_REGISTRY):
    """A pool's live instances, with their indexes and the transitions that have yet to be sent."""

    live: dict[str, Instance] = {}
    by_cloud_id: dict[str, str] = {}
    in_flight: dict[str, dict[str, None]] = {}  # The requested instances that have no cloud id yet, by `launch_key`.
    last_number: int = 0
    unsent: list[_Transition] = []
    ended_in_use: list[Instance] = []  # Instances that ended while replicas were placed on them.
    changed: set[str] = set()  # Instances whose change has yet to be passed on to their replicas.

    def __iter__(self) -> Iterator[Instance]:
        """Iterates over a copy, oldest first, so that instances may be moved meanwhile."""
        return iter(list(self.live.values()))

    def find(self, cloud_id: str) -> Instance | None:
        return self.live.get(self.by_cloud_id.get(cloud_id, ""))

    def awaited(self, request_id: str, node_type: str) -> Iterator[Instance]:
        """The instances that a request awaits, oldest first and unwanted last. Move none during the iteration."""
        names = self.in_flight.get(launch_key(request_id, node_type), {})
        return (it for wanted in (True, False) for name in names if (it := self.live[name]).staying == wanted)

    def queued(self) -> list[Instance]:
        return [instance for instance in self.live.values() if instance.state == "queued"]

    def staying_by_type(self) -> Counter[str]:
        return Counter(instance.node_type for instance in self.live.values() if instance.offers_room)

    @property
    def hourly_cost(self) -> float:
        return sum(instance.price for instance in self.live.values())

    def queue(self, node_type: str, price: float, reason: str, now: float) -> Instance:
        instance = self._create(node_type, price, "queued", reason, now)
        self._record(instance, None, reason)
        return instance

    def request(self, instance: Instance, request_id: str, launch_id: str, now: float) -> None:
        instance.request_id, instance.launch_id, instance.requested_at = request_id, launch_id, now
        self.in_flight.setdefault(launch_key(request_id, instance.node_type), {})[instance.id] = None
        self.move(instance, "asked", instance.reason, now)

    def adopt(self, node_type: str, price: float, cloud_id: str, request_id: str | None, now: float) -> Instance:
        instance = self._create(node_type, price, "allocated", "adopted", now)
        instance.request_id = request_id
        instance.busy = instance.presumed_busy = request_id is None
        self.identify(instance, cloud_id)
        self._record(instance, None, "adopted")
        return instance

    def identify(self, instance: Instance, cloud_id: str) -> None:
        self._stop_awaiting(instance)
        instance.cloud_id = cloud_id
        self.by_cloud_id[cloud_id] = instance.id

    def move(self, instance: Instance, cause: Cause, reason: str, now: float, code: str | None = None) -> bool:
        """Applies a cause, and returns whether the life cycle has a transition for it from the present state."""
        before = instance.state
        if (after := MOVES.get((before, cause))) is None:
            return False
        if instance.staying:
            instance.used_at = now
        instance.state, instance.since, instance.code = after, now, code or instance.code
        instance.terminations += after == "terminating"
        self._record(instance, before, reason, code)
        if after in FINAL:
            self.forget(instance)
        elif not instance.staying and instance.notice != "interrupted":
            self.give_notice(instance, "evicted")
        else:
            self.changed.add(instance.id)
        return True

    def give_notice(self, instance: Instance, notice: Notice | None) -> None:
        instance.notice = notice
        self.changed.add(instance.id)

    def forget(self, instance: Instance) -> None:
        self._stop_awaiting(instance)
        del self.live[instance.id]
        self.by_cloud_id.pop(instance.cloud_id or "", None)
        if instance.replicas:
            self.ended_in_use.append(instance)

    def queue_termination(self, instance: Instance, now: float) -> None:
        """Queues the termination of an instance that became unwanted before it had a cloud id."""
        instance.since = now
        self._record(instance, instance.state, "unwanted")

    def send_transitions(self, tick: PoolTick) -> None:
        """Sends the recorded transitions, each with the command that its new state implies."""
        sent = 0
        for change in self.unsent:
            if tick.full:
                tick.requeue_at(tick.now)
                break
            _send_transition(change, tick)
            sent += 1
        del self.unsent[:sent]

    def _create(self, node_type: str, price: float, state: InstanceState, reason: str, now: float) -> Instance:
        self.last_number = next_seq(self.last_number, now)
        instance = Instance(f"{node_type}-{self.last_number:x}", node_type, price, state, now, now, reason)
        self.live[instance.id] = instance
        return instance

    def _stop_awaiting(self, instance: Instance) -> None:
        group = launch_key(instance.request_id, instance.node_type)
        self.in_flight.get(group, {}).pop(instance.id, None)
        if not self.in_flight.get(group):
            self.in_flight.pop(group, None)

    def _record(self, it: Instance, before: InstanceState | None, reason: str, code: str | None = None) -> None:
        self.unsent.append(_Transition(it.id, it.node_type, before, it.state, it.request_id, it.cloud_id, reason, code))


def launch_key(request_id: str | None, node_type: str) -> str:
    return f"{node_type} {request_id or ''}"


def _send_transition(change: _Transition, tick: PoolTick) -> None:
    if change.before != change.after:
        transition = InstanceTransition(
            **tick.next_header(change.reason),
            instance=change.instance,
            node_type=change.node_type,
            from_=change.before,
            to=change.after,
            request_id=change.request_id,
            cloud_id=change.cloud_id,
            code=change.code,
        )
        tick.send_command(transition)
    if change.cloud_id is not None and change.after in ("draining", "terminating"):
        command = InstanceDrain if change.after == "draining" else InstanceTerminate
        tick.send_command(
            command(**tick.next_header(change.reason), instance=change.instance, cloud_id=change.cloud_id)
        )
