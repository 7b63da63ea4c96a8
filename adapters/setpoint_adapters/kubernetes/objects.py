"""The few fields of Kubernetes objects that Setpoint reads."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

PAUSED = "setpoint/paused"
_UNREACHABLE = "node.kubernetes.io/unreachable"


class _Fields(Struct, frozen=True, rename="camel"):
    pass


class Named(_Fields, frozen=True):
    kind: str
    name: str


class Metadata(_Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    finalizers: list[str] = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Named] = []
    generation: int | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Object(_Fields, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def paused(self) -> bool:
        return self.metadata.annotations.get(PAUSED, "false").strip().lower() != "false"


class AnyObject(Object, frozen=True):
    """An object of a kind that is not known in advance."""

    spec: dict[str, Any] = {}
    data: dict[str, Any] = {}
    status: dict[str, Any] = {}


class Condition(_Fields, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


def _is_ready(conditions: list[Condition]) -> bool:
    return any((each.type, each.status) == ("Ready", "True") for each in conditions)


class Port(_Fields, frozen=True):
    container_port: int
    name: str = ""


class Exec(_Fields, frozen=True):
    command: list[str] = []


class Sleep(_Fields, frozen=True):
    seconds: int = 0


class Hook(_Fields, frozen=True):
    exec: Exec = Exec()
    sleep: Sleep | None = None


class Lifecycle(_Fields, frozen=True):
    pre_stop: Hook | None = None


class Requirements(_Fields, frozen=True):
    requests: dict[str, str] = {}


class Container(_Fields, frozen=True):
    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    ports: list[Port] = []
    lifecycle: Lifecycle = Lifecycle()
    resources: Requirements = Requirements()
    restart_policy: str = ""


class Taint(_Fields, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: datetime | None = None


class Toleration(_Fields, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        named = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return named and (self.operator != "Equal" or self.value == taint.value)


class PodSpec(_Fields, frozen=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    overhead: dict[str, str] = {}
    tolerations: list[Toleration] = []
    termination_grace_period_seconds: int = 30


class Waiting(_Fields, frozen=True):
    reason: str = ""


class Terminated(_Fields, frozen=True):
    exit_code: int = 0
    reason: str = ""


class ContainerState(_Fields, frozen=True):
    waiting: Waiting = Waiting()
    terminated: Terminated | None = None


class ContainerStatus(_Fields, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    def __str__(self) -> str:
        ended = self.state.terminated or self.last_state.terminated
        facts = [self.state.waiting.reason, f"{ended.reason} with exit code {ended.exit_code}" if ended else ""]
        return f"{self.name}: {' after '.join(filter(None, facts)) or 'running'}"


class PodStatus(_Fields, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    ip: str | None = field(default=None, name="podIP")
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.metadata.namespace}/pods/{self.name}"

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def ready(self) -> bool:
        return _is_ready(self.status.conditions) and not self.terminating

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def why_unschedulable(self) -> str | None:
        """The scheduler's words, while it finds no Node for the Pod or a gate, such as Kueue's, holds the Pod back."""
        for each in self.status.conditions:
            if (each.type, each.status) == ("PodScheduled", "False") and not self.terminating:
                return each.message or each.reason or "not scheduled"
        return None

    def age_s(self, now: float) -> float:
        return _since(self.metadata.creation_timestamp, now)

    def overdue_s(self, now: float) -> float:
        """The time since the Pod's grace period ended."""
        return _since(self.metadata.deletion_timestamp, now)


class NodeSpec(_Fields, frozen=True):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(_Fields, frozen=True):
    allocatable: dict[str, str] = {}
    conditions: list[Condition] = []


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return _is_ready(self.status.conditions)

    @property
    def cloud_id(self) -> str:
        """The instance's id: `i-0abc` for `aws:///eu-west-1a/i-0abc`. A Node without a provider goes by its name."""
        return self.spec.provider_id.rpartition("/")[2] or self.name

    def unreachable_s(self, now: float) -> float:
        """The age of the Node's eviction taint, which Kubernetes holds back when the fault seems to be its own."""
        evicting = (each for each in self.spec.taints if (each.key, each.effect) == (_UNREACHABLE, "NoExecute"))
        return max((_since(taint.time_added, now) for taint in evicting), default=0.0)


class ScaleSpec(_Fields, frozen=True):
    replicas: int = 0  # The API leaves a zero out.


class ScaleStatus(_Fields, frozen=True):
    replicas: int = 0
    selector: str = ""


class Scale(_Fields, frozen=True):
    spec: ScaleSpec = ScaleSpec()
    status: ScaleStatus = ScaleStatus()


class AutoscalerSpec(_Fields, frozen=True):
    scale_target_ref: Named


class Autoscaler(Object, frozen=True, kw_only=True):
    spec: AutoscalerSpec


def _since(then: datetime | None, now: float) -> float:
    return now - then.timestamp() if then else 0.0
