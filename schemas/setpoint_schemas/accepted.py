"""The records of the specs topic: what actuators watch, and what survives the loss of Redis."""

from typing import Annotated

from msgspec import Struct

from setpoint_schemas.specs import AppSpec, FixedPoolSpec, PoolSpec, Role, Spec
from setpoint_schemas.values import Id, Opaque, doc


class Pinned(Struct, frozen=True, kw_only=True):
    replicas: int
    since: float
    until: float | None = None


class Revision(Struct, frozen=True, kw_only=True):
    """What a replica of one version is made of."""

    version: str
    template: Opaque
    resources: dict[str, float]
    roles: dict[str, Role]


class LastGood(Struct, frozen=True, kw_only=True):
    """The version to return to, while the spec names another."""

    revision: Revision
    rolled_back: bool
    untidy: Annotated[bool, doc("A rolling update has yet to bring the ordinals back to 0 to N-1.")] = False


class Manager(Struct, frozen=True, kw_only=True):
    """The object from which a spec is applied. Nobody else may change the spec, unless by force."""

    name: Annotated[Id, doc("Such as `ScaledApp prod/chat`.")]
    revision: Annotated[Id, doc("Which edit of the object the spec is.")]


class AcceptedSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that an operator has asked of one owner. With no `app`, `pool` or `fixed_pool`, the owner is gone."""

    owner: str
    ts: Annotated[float, doc("When it was accepted.")]
    ordered_at: Annotated[float, doc("When the last `apply` or `delete` that counted first reached the log.")] = 0.0
    app: AppSpec | None = None
    pool: PoolSpec | None = None
    fixed_pool: FixedPoolSpec | None = None
    deleting: Annotated[bool, doc("It is stopping what it started.")] = False
    retiring: Annotated[AppSpec | None, doc("Dropped deployments whose replicas are still stopping.")] = None
    pins: Annotated[dict[str, Pinned], doc("By deployment.")] = {}
    last_good: Annotated[dict[str, LastGood], doc("By deployment, during a rollout and after a rollback.")] = {}
    causes: Annotated[list[str], doc("The ids of the operator's events that this record acknowledges.")] = []
    managed_by: Annotated[Manager | None, doc("The custom resource that owns the spec.")] = None

    @property
    def spec(self) -> Spec | None:
        return self.app or self.pool or self.fixed_pool
