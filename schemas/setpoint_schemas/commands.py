"""What Setpoint tells actuators to do."""

from typing import Annotated

from msgspec import Struct, field

from setpoint_schemas.specs import NodeType, Role
from setpoint_schemas.values import Control, InstanceState, Market, Opaque, doc


class Command(Struct, frozen=True, kw_only=True, tag_field="type"):
    ts: Annotated[float, doc("When it was decided, in Unix seconds.")]
    id: Annotated[str, doc("A repeated delivery has the same id and the same content.")]
    seq: Annotated[int, doc("Rises strictly for one owner.")]
    expires: Annotated[float, doc("Do not carry it out after this time.")]
    reason: Annotated[str, doc("A fixed word, such as `load` or `idle`.")]

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def owner(self) -> str:
        raise NotImplementedError


class DeploymentCommand(Command, frozen=True, kw_only=True):
    app: str
    deployment: str
    workload: Annotated[Opaque, doc("From the spec.")]

    @property
    def owner(self) -> str:
        return self.app


class PoolCommand(Command, frozen=True, kw_only=True):
    pool: str

    @property
    def owner(self) -> str:
        return self.pool


class Scale(DeploymentCommand, frozen=True, kw_only=True, omit_defaults=True, tag="scale"):
    """The target. Under `control: replicas` it only informs: starts and stops follow."""

    replicas: Annotated[int, doc("The target.")]
    previous: Annotated[int | None, doc("The target before; at first, the observed count or null.")]
    control: Annotated[Control, doc("From the spec.")]
    detail: Annotated[str, doc("One sentence with the figures behind it.")]
    least_loaded: Annotated[
        list[str], doc("Only when a count falls: replicas by their metrics' `source`, least loaded first.")
    ] = []


class Place(Struct, frozen=True, kw_only=True):
    """Where one member of a replica must run."""

    role: Annotated[str | None, doc("Null for a replica that is not a group.")]
    index: Annotated[int, doc("Which member of that role, from 0.")]
    cloud_id: Annotated[str, doc("The instance.")]


class ReplicaStart(DeploymentCommand, frozen=True, kw_only=True, tag="replica.start"):
    """Start one replica, with all its members."""

    replica: Annotated[str, doc("Its id, never reused.")]
    ordinal: Annotated[int, doc("No other live replica has it.")]
    version: Annotated[str, doc("The version to run.")]
    template: Annotated[Opaque, doc("That version's template.")]
    resources: Annotated[dict[str, float], doc("That version's resources.")]
    roles: Annotated[dict[str, Role], doc("That version's roles.")]
    market: Annotated[Market, doc("The kind of instance that it belongs on.")]
    placement: Annotated[list[Place], doc("Empty with no pool.")]


class ReplicaStop(DeploymentCommand, frozen=True, kw_only=True, tag="replica.stop"):
    """Stop one replica, with all its members."""

    replica: Annotated[str, doc("Its id.")]
    ordinal: Annotated[int, doc("Its ordinal.")]


class ConfigUpdate(DeploymentCommand, frozen=True, kw_only=True, tag="config.update"):
    """Change settings of the serving backend, and answer with `command.result`."""

    set: Annotated[Opaque, doc("Values by dotted path. A list is one value.")]
    unset: Annotated[list[str], doc("The highest paths to remove.")]


class InstanceLaunch(PoolCommand, frozen=True, kw_only=True, tag="instance.launch"):
    """Launch instances of all the types that are wanted at this moment."""

    request_id: Annotated[str, doc("Never reused. Report it with each instance and each error.")]
    shape: Annotated[dict[str, int], doc("How many of each node type.")]
    node_types: Annotated[dict[str, NodeType], doc("The spec of each of those types.")]


class InstanceDrain(PoolCommand, frozen=True, kw_only=True, tag="instance.drain"):
    """Move work off an instance, then report it `drained`."""

    instance: Annotated[str, doc("Setpoint's id for it.")]
    cloud_id: Annotated[str, doc("The provider's id for it.")]


class InstanceTerminate(PoolCommand, frozen=True, kw_only=True, tag="instance.terminate"):
    """Give an instance back."""

    instance: Annotated[str, doc("Setpoint's id for it.")]
    cloud_id: Annotated[str, doc("The provider's id for it.")]


class InstanceTransition(PoolCommand, frozen=True, kw_only=True, tag="instance.transition"):
    """An instance changed state. There is nothing to carry out."""

    instance: Annotated[str, doc("Setpoint's id for it.")]
    node_type: Annotated[str, doc("Its type in the pool.")]
    from_: Annotated[InstanceState | None, doc("Null when it is new.")] = field(name="from")
    to: Annotated[InstanceState, doc("Its state now.")]
    request_id: Annotated[str | None, doc("The request that launched it.")]
    cloud_id: Annotated[str | None, doc("The provider's id, once it has one.")]
    code: Annotated[str | None, doc("The provider's code, on a failure.")]


AnyCommand = (
    Scale
    | ReplicaStart
    | ReplicaStop
    | ConfigUpdate
    | InstanceLaunch
    | InstanceDrain
    | InstanceTerminate
    | InstanceTransition
)
