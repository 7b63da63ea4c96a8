"""What a deployment needs of its controller, whichever kind of `control` its spec names."""

from typing import TYPE_CHECKING, Protocol

from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.controllers.count import CountController
from setpoint.core.controllers.replicas.classification import RolloutView
from setpoint.core.controllers.replicas.controller import ReplicaController
from setpoint.core.metrics.aggregation import MetricSources
from setpoint_schemas.accepted import LastGood
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.events import Event, Pin, RolloutRetry
from setpoint_schemas.replica_status import FleetStatus
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.status import Fact
from setpoint_schemas.values import Control


class Controller(Protocol):
    """Brings what runs to the target, and keeps what the actuator has reported about it."""

    def __contains__(self, replica: str) -> bool:
        """Whether `replica` is the id of a live replica."""

    @property
    def empty(self) -> bool:
        """Whether nothing is left to stop, or to give back to a pool."""

    def check(self, spec: DeploymentSpec) -> None:
        """Raises `Refused` if `spec` may not follow the earlier ones. The message starts with the field's name."""

    def check_request(self, request: Pin | RolloutRetry) -> None:
        """Raises `Refused` for an operator's request that this kind of control cannot honour."""

    def apply(self, spec: DeploymentSpec, now: float) -> None:
        """Takes each accepted spec, the first included."""

    def recover(self, last_good: LastGood | None) -> None:
        """Starts again after the state was lost, from what `last_good` had returned."""

    def fold(self, event: Event, spec: DeploymentSpec, now: float) -> bool:
        """Records a report that is neither repeated nor outdated. Returns whether it calls for a tick."""

    def reconcile(self, spec: DeploymentSpec, target: int | None, sources: MetricSources, tick: DeploymentTick) -> None:
        """Sends what brings the replicas to `target`, which is None in shadow mode and before the first target."""

    def retire(self, spec: DeploymentSpec, tick: DeploymentTick) -> bool:
        """Takes the place of `reconcile` once the deployment is dropped. Returns whether it may be forgotten."""

    def least_loaded(self, spec: DeploymentSpec, sources: MetricSources, surplus: int, now: float) -> list[str]:
        """The replicas that the platform should remove first, where the platform is the one to choose."""

    def fact(self) -> Fact:
        """The live and ready replicas as last reported, in constant time."""

    def count_to_adopt(self, spec: DeploymentSpec) -> int | None:
        """The target that would explain what runs, or None while that is unknown."""

    def last_good(self) -> LastGood | None:
        """What must be kept beside the spec, because the spec alone could not bring it back."""

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]: ...

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]: ...

    def status(self, spec: DeploymentSpec) -> FleetStatus | None:
        """The replicas one by one, where the controller knows them."""

    def rollout_view(self, spec: DeploymentSpec, target: int | None = None) -> RolloutView | None:
        """The replicas sorted by their part in a rollout to `spec`, where the controller makes rollouts."""

    @property
    def awaiting_inventory(self) -> bool:
        """Whether the state was lost, and some replicas have yet to be reported."""

    def count_own(self) -> int:
        """How many replicas Setpoint started, and so would stop if the deployment were dropped."""


# The decoder needs the union of the classes. The type checker gets the protocol, so that callers use nothing else.
if TYPE_CHECKING:
    StoredController = Controller
else:
    StoredController = CountController | ReplicaController


def new_controller(control: Control, app: str, deployment: str, now: float) -> Controller:
    if control == "replicas":
        return ReplicaController(app, deployment, now)
    return CountController(app, deployment, now)
