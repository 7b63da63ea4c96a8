"""Why something is not as the operator would wish, and what is being waited for."""

from typing import Literal

from msgspec import Struct

ConditionType = Literal[
    "MetricsStale",
    "TooManySources",
    "WorkerBehind",
    "ActuatorSilent",
    "AtMax",
    "LevelNotMet",
    "Pinned",
    "WaitingForCapacity",
    "RolledBack",
    "PolicyFailed",
    "PolicyDelayed",
    "ConfigNotConverging",
    "Infeasible",
    "CostCapped",
    "BudgetLimited",
    "PoolMissing",
    "ReplicasFailing",
    "ReplicasNotReady",
    "CommandFailed",
    "ObserveFailed",
    "WillNotDrain",
    "DecisionFailed",
]


class Condition(Struct, frozen=True, omit_defaults=True):
    """Listed only while it holds. One that is `routine` is expected to pass by itself."""

    type: ConditionType
    since: float
    message: str
    deployment: str | None = None
    routine: bool = False


class Wait(Struct, frozen=True):
    what: str
    until: float | None = None
