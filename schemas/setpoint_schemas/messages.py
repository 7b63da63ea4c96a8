"""The events that workers write for themselves, so that the log alone explains every decision."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from setpoint_schemas.events import DeploymentEvent, Event, PoolEvent
from setpoint_schemas.values import Count, Id, Market, Name, Positive, Priority, Resources, Sample, Seq, doc

RESEND_S = 60.0  # A deployment repeats what it needs of its pool this often, since a message may be lost.
RESTATE_S = 1.5 * RESEND_S  # A pool that lost its state waits this long for deployments to say what they hold.
RETRY_S = 5.0  # A message that needs an answer is repeated this often until it has one.

Notice = Literal["consolidation", "evicted", "interrupted", "gone"]


class Tick(Event, frozen=True, kw_only=True, tag="tick"):
    """Time has reached `ts`."""

    phased: Annotated[bool, doc("Routine work follows each owner's name. The first release's ticks lack this.")] = False
    budgets: Annotated[bool, doc("Pools answer budget requests, which those of the first release did not.")] = False
    behind: Annotated[bool, doc("The worker cannot keep up, so the metrics that follow are thinned out.")] = False

    @property
    def from_worker(self) -> bool:
        return True


class PolicyAnswer(Event, frozen=True, kw_only=True, tag="policy.answer"):
    """What a custom policy returned, or why it did not."""

    app: Name
    deployment: Annotated[Name | None, doc("Left out for the app's own policy.")] = None
    call: Annotated[Seq, doc("Which call this answers.")]
    replicas: Annotated[dict[Name, Sample], doc("The counts that it wants.")] = {}
    states: Annotated[dict[Name, bytes], doc("Its state for each deployment.")] = {}
    error: Annotated[str | None, doc("Why the call failed.")] = None

    @property
    def owner(self) -> str:
        return self.app

    @property
    def from_worker(self) -> bool:
        return True


class Need(Struct, frozen=True):
    """The members of a replica that have one role."""

    role: Annotated[Name | None, doc("Null for a replica that is not a group.")]
    count: Annotated[int, Meta(ge=1, le=256), doc("How many members.")]
    resources: Annotated[Resources, doc("What one member needs.")]


class Claim(Struct, frozen=True, omit_defaults=True):
    """Room for one replica."""

    cloud_ids: Annotated[tuple[Id, ...], doc("Where each member is, if the app knows.")] = ()
    adopted: Annotated[bool, doc("It already runs somewhere.")] = False


class ClaimPage(PoolEvent, frozen=True, kw_only=True, tag="claims"):
    """Some of a deployment's replicas, all alike, that need room. It replaces the page with that number."""

    app: Name
    deployment: Name
    page: Annotated[Seq, doc("Never reused.")]
    seq: Annotated[Seq, doc("The highest is the latest.")]
    needs: Annotated[tuple[Need, ...], Meta(max_length=16), doc("What each replica needs.")] = ()
    market: Annotated[Market | None, doc("Left out, either will do.")] = None
    covered: Annotated[bool, doc("On-demand replicas stand in while these wait.")] = False
    claims: Annotated[dict[Id, Claim], doc("By replica. Empty closes the page.")] = {}
    avoid: Annotated[tuple[Id, ...], doc("Instances on which replicas fail to start. Others are preferred.")] = ()
    faulty: Annotated[tuple[Id, ...], doc("Those that are at fault, since the version starts elsewhere.")] = ()

    @property
    def from_worker(self) -> bool:
        return True


class Grant(Struct, frozen=True, omit_defaults=True):
    """The room that one replica was given."""

    cloud_ids: Annotated[tuple[Id, ...], doc("One for each member, in the order of `needs`.")]
    notice: Annotated[Notice | None, doc("Why it cannot stay there.")] = None


class PlacementPage(DeploymentEvent, frozen=True, kw_only=True, tag="placements"):
    """A pool's answer to one page of claims."""

    pool: Name
    page: Annotated[Seq, doc("The page that it answers.")]
    seq: Annotated[Seq, doc("The highest is the latest.")]
    answers: Annotated[Seq, doc("The `seq` of the claims that the pool holds.")]
    grants: Annotated[dict[Id, Grant], doc("By replica. One that is left out still waits.")] = {}
    shortage: Annotated[str | None, doc("What those are waiting for.")] = None
    blocked: Annotated[bool, doc("That is more than a boot.")] = False

    @property
    def from_worker(self) -> bool:
        return True


class Want(Struct, frozen=True, omit_defaults=True):
    """What a deployment would run if its pool had room for everyone."""

    resources: Annotated[dict[Id, Sample], doc("What one replica needs, all its members together.")]
    replicas: Annotated[Count | None, doc("Null while it has yet to decide.")] = None
    minimum: Annotated[Count, doc("Its `min_replicas`, or a schedule's.")] = 0
    pinned: Annotated[bool, doc("`replicas` is a pin.")] = False
    priority: Annotated[Priority, doc("From its spec.")] = 0
    weight: Annotated[Positive, doc("From its spec.")] = 1.0
    members: Annotated[tuple[Resources, ...], doc("For a group, what one member of each role needs.")] = ()


class BudgetRequest(PoolEvent, frozen=True, kw_only=True, tag="budget.request"):
    """A deployment asks how many replicas it may have. It replaces that deployment's last request."""

    app: Name
    deployment: Name
    seq: Annotated[Seq, doc("The highest is the latest.")]
    want: Annotated[Want | None, doc("Null leaves the pool.")] = None
    held: Annotated[Count, doc("Its target, or what runs while it has none.")] = 0
    limit: Annotated[Count, doc("The highest target that it may set without another grant, pins aside.")] = 0
    obeys: Annotated[Seq, doc("The `version` of the grant that its target keeps to, or 0.")] = 0

    @property
    def from_worker(self) -> bool:
        return True


class BudgetGrant(DeploymentEvent, frozen=True, kw_only=True, tag="budget.grant"):
    """How many replicas a deployment may have. It stands until a later version comes."""

    pool: Name
    kind: Annotated[Literal["fixed", "elastic", "missing"], doc("Of the pool.")]
    version: Annotated[Seq, doc("It rises when the grant changes. 0 leaves the last grant standing.")]
    answers: Annotated[Seq, doc("The `seq` of the request that the pool holds.")]
    replicas: Annotated[Count | None, doc("Null is no limit.")] = None
    pending: Annotated[bool, doc("More may follow, once the pool has the room in hand.")] = False
    cause: Annotated[str | None, doc("Why it is less than was wanted.")] = None

    @property
    def from_worker(self) -> bool:
        return True


AnyMessage = Tick | PolicyAnswer | ClaimPage | PlacementPage | BudgetRequest | BudgetGrant
