"""What to do about each condition. `{name}` stands for the deployment or the pool."""

from setpoint_schemas.conditions import ConditionType

_REMEDIES: dict[ConditionType, str] = {
    "MetricsStale": (
        "Check the gateway or `setpoint scrape`, and that its events name this app and deployment."
        " Meanwhile, `setpoint pin {name} N` sets the count by hand."
    ),
    "TooManySources": "Find the producer that invents `source` names, and give each gateway or replica one that lasts.",
    "WorkerBehind": "Add workers, up to the number of partitions, or have the sources report less often.",
    "ActuatorSilent": (
        "Check that `setpoint actuate` runs with the same --kafka and --prefix, and read its log."
        " It leaves alone what has no workload, or is outside its --namespace and --only."
    ),
    "ObserveFailed": "Check the names in the spec, and the actuator's permissions. It keeps looking.",
    "WillNotDrain": "Give the container a preStop hook that waits for its requests, as in deploy/examples/vllm.yaml.",
    "AtMax": "Raise the limit and apply the spec, or pass it for a while with `setpoint pin {name} N --for 1h`.",
    "LevelNotMet": "Remove the cause that the message names, or loosen the limits or the objective.",
    "Pinned": "`setpoint unpin {name}` hands it back to its policy.",
    "WaitingForCapacity": "If it lasts, add nodes that fit, or raise the pool's limits or your quota.",
    "RolledBack": "Find why the replicas failed before `setpoint rollout retry {name}`.",
    "PolicyFailed": "Mend the function, or register it with `setpoint serve --policy`. The target holds meanwhile.",
    "PolicyDelayed": "Make the function faster, raise its interval, or use one policy for the whole app.",
    "ConfigNotConverging": "Check that the backend takes these values. List a path that it rewrites in input_only.",
    "Infeasible": "Add a node type that has those resources, or ask for less.",
    "BudgetLimited": "Raise its priority, weight or min_replicas, or give the pool more capacity.",
    "PoolMissing": "Apply the pool, correct its name, or remove `pool` from the deployment.",
    "CostCapped": "Raise max_hourly_cost, or add a cheaper node type.",
    "ReplicasFailing": "Read a failed replica's log. If it only starts slowly, raise rollout.start_timeout.",
    "ReplicasNotReady": "Read the events and the log of a replica that is not ready, as with `kubectl describe pod`.",
    "CommandFailed": "Remove the cause that the actuator names. The command is tried again.",
    "DecisionFailed": "Report it with the worker's log. It is tried again, and no other app or pool is affected.",
}
_POOL_AT_MAX = "Raise max_instances or the node type's max, and apply the pool."


def remedy(condition: ConditionType, name: str) -> str:
    is_pool = "/" not in name
    return _POOL_AT_MAX if is_pool and condition == "AtMax" else _REMEDIES[condition].format(name=name)
