"""The stored state of a pool."""

from math import inf

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.base.actuator_health import ActuatorHealth, InventoryTracker, ObserveError
from setpoint.core.pools.budgets.shares import Shares
from setpoint.core.pools.packing.resources import ResourceShape
from setpoint.core.pools.state.backoff import LaunchBackoff
from setpoint.core.pools.state.demands import Demands
from setpoint.core.pools.state.placements import Placements
from setpoint.core.pools.state.registry import Instance, InstanceRegistry
from setpoint_schemas.conditions import Condition, ConditionType
from setpoint_schemas.specs import PoolSpec

WHOLE_POOL = "*"


class Consolidation(Struct, rename=stored_names.CONSOLIDATION):
    """A move of replicas off the `sources`, which begins once the `targets` that were bought for it run."""

    sources: list[str]
    targets: list[str]
    hourly_saving: float
    began_at: float
    notified: bool = False


class Clearance(Struct):
    """A move of some replicas off an instance, which takes nothing else until the `waiting` replica has their room."""

    waiting: str
    instance: str
    moving: list[str]
    began_at: float


class PoolState(Struct, rename=stored_names.POOL):
    spec: PoolSpec
    created_at: float
    deleting: bool = False
    gone: bool = False  # The pool was deleted, and nothing is left to stop.
    instances: InstanceRegistry = field(default_factory=InstanceRegistry)
    demands: Demands = field(default_factory=Demands)
    placements: Placements = field(default_factory=Placements)
    backoff: LaunchBackoff = field(default_factory=LaunchBackoff)
    inventories: InventoryTracker = field(default_factory=InventoryTracker)
    ended: dict[str, float] = {}  # When each cloud id was last reported terminated, oldest first.
    observed_at: float | None = None
    unanswered_since: float | None = None  # The time of the first launch, while no actuator has reported anything.
    inventoried: bool = False  # An inventory has come, and the pool knew every instance in it.
    resumed_at: float = -inf  # When inventories came again after a silence.
    idle_from: float = -inf
    recovering: bool = False
    lost_state: bool = False
    lowered: set[str] = set()  # The node types, or WHOLE_POOL, whose lowered limits have yet to be enforced.
    schedule_at: float = -inf
    unmet: dict[str, float] = {}
    shortages: list[Condition] = []
    consolidation: Consolidation | None = None
    consolidate_at: float = -inf
    observe_error: ObserveError = field(default_factory=ObserveError)
    shares: Shares = field(default_factory=Shares)
    clearance: Clearance | None = None
    clear_at: float = -inf
    retrying: Condition | None = None  # `WaitingForCapacity`, while the node types that failed are tried again.

    @property
    def shortage_conditions(self) -> list[Condition]:
        return [*self.shortages, self.retrying] if self.retrying else list(self.shortages)

    @property
    def actuator(self) -> ActuatorHealth:
        return ActuatorHealth(self.inventories.received_at, self.unanswered_since)

    @property
    def awaiting_inventory(self) -> bool:
        """Whether the state was lost, and the cloud's instances are not all known yet."""
        return self.recovering and not self.inventoried

    @property
    def may_own_more(self) -> bool:
        """Whether the cloud may hold instances of this pool that its state does not list."""
        return self.awaiting_inventory or (self.lost_state and self.observed_at is None)

    @property
    def short_of_room(self) -> bool:
        """Whether demand waits for room. Infeasible demand is left out, since no room could hold it."""
        return self.has_shortage("AtMax", "CostCapped", "WaitingForCapacity")

    def priority_of(self, replica_key: str) -> int:
        return self.shares.priority_of(replica_key.rpartition("/")[0])

    def admits(self, instance: Instance, shape: ResourceShape) -> bool:
        """Whether new work of that shape may go on the instance, if it has the resources."""
        if instance.faulty or (self.clearance is not None and instance.id == self.clearance.instance):
            return False
        if instance.launched_as is not None and shape.market not in (None, instance.launched_as.market):
            return False
        return not (shape.managed and self.may_run_unknown_work(instance))

    def has_shortage(self, *causes: ConditionType) -> bool:
        return any(condition.type in causes for condition in self.shortages)

    def may_run_unknown_work(self, instance: Instance) -> bool:
        """Whether the instance may run work for which the pool has reserved nothing."""
        return instance.busy or (instance.adopted and bool(self.placements.unlocated))

    def awaits_replicas(self, instance: Instance) -> bool:
        return self.consolidation is not None and instance.id in self.consolidation.targets

    def minimum(self, node_type: str) -> int:
        return self.spec.node_types[node_type].min if node_type in self.spec.node_types else 0

    def launch_failed(self, instance: Instance, code: str, message: str | None, now: float) -> None:
        if not instance.adopted:
            self.backoff.failed(instance, code, message, self.spec.backoff, now)
