"""The worker's gauges. They are read when somebody asks, from the summaries that commits leave behind."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import get_args

from opentelemetry.metrics import CallbackOptions, Observation

from setpoint.storage.summaries import Summary
from setpoint.worker.partition_runner import PartitionRunner, State
from setpoint.worker.telemetry.instruments import faults, meter
from setpoint.worker.worker import Worker
from setpoint_schemas.conditions import ConditionType

MAX_SERIES = 1000

Samples = Iterable[tuple[float | None, dict[str, str]]]
Sampler = Callable[[list[PartitionRunner]], Samples]


def _summaries(runners: list[PartitionRunner]) -> Iterator[Summary]:
    return (summary for runner in runners for summary in runner.summaries)


def _counts(label: str, values: Iterable[str], known: Iterable[str]) -> Samples:
    counts = Counter(values)
    return [(counts[value], {label: value}) for value in known]


def _of_partitions(field: str, runners: list[PartitionRunner]) -> Samples:
    return [(getattr(runner, field), {"partition": str(runner.number)}) for runner in runners]


def _states(runners: list[PartitionRunner]) -> Samples:
    return _counts("state", (runner.state for runner in runners), get_args(State))


def _owners(runners: list[PartitionRunner]) -> Samples:
    return _counts("kind", (summary.kind for summary in _summaries(runners)), ("app", "pool"))


def _conditions(runners: list[PartitionRunner]) -> Samples:
    held = (condition for summary in _summaries(runners) for condition in summary.conditions)
    return _counts("type", held, get_args(ConditionType))


def _owner_conditions(runners: list[PartitionRunner]) -> Samples:
    for summary in _summaries(runners):
        held = [(each.name, each.mode, condition) for each in summary.deployments for condition in each.conditions]
        held += [("", summary.mode, own) for own in sorted(summary.own_conditions)]
        for deployment, mode, condition in held:
            yield 1, {"owner": summary.owner, "deployment": deployment, "mode": mode, "type": condition}


def _of_deployments(field: str, runners: list[PartitionRunner]) -> Samples:
    for summary in _summaries(runners):
        for each in summary.deployments:
            yield getattr(each, field), {"app": summary.owner, "deployment": each.name, "mode": each.mode}


def _instances(runners: list[PartitionRunner]) -> Samples:
    for summary in _summaries(runners):
        for state, count in (summary.instances or {}).items():
            yield count, {"pool": summary.owner, "state": state}


def _costs(runners: list[PartitionRunner]) -> Samples:
    return ((each.hourly_cost, {"pool": each.owner}) for each in _summaries(runners) if each.kind == "pool")


GAUGES: dict[str, tuple[Sampler, str, str]] = {
    "consumer.lag": (partial(_of_partitions, "lag"), "{record}", "Records not read yet."),
    "tick.overdue": (partial(_of_partitions, "overdue_s"), "s", "For how long a decision has been due."),
    "partitions": (_states, "{partition}", "This worker's partitions."),
    "owners": (_owners, "{owner}", "This worker's apps and pools."),
    "conditions": (_conditions, "{owner}", "Owners that have this condition."),
    "owner.condition": (_owner_conditions, "{condition}", "1 while the condition holds."),
    "deployment.target": (partial(_of_deployments, "target"), "{replica}", "The target, also in shadow mode."),
    "deployment.ready": (partial(_of_deployments, "ready"), "{replica}", "Replicas reported ready."),
    "deployment.max": (partial(_of_deployments, "max_replicas"), "{replica}", "The maximum in force."),
    "deployment.load": (partial(_of_deployments, "load"), "{request}", "Requests being served or waiting."),
    "pool.instances": (_instances, "{instance}", "A pool's instances."),
    "pool.hourly_cost": (_costs, "{money}", "What a pool's instances cost an hour."),
}


def watch(worker: Worker) -> None:
    """Registers the gauges. Call it once in a process."""

    def observe(sample: Sampler, options: CallbackOptions) -> list[Observation]:
        samples = islice(sample(list(worker.runners.values())), MAX_SERIES)
        return [Observation(value, labels) for value, labels in samples if value is not None]

    faults.add(0)  # Otherwise Prometheus' `increase` would miss the first fault.
    for name, (sample, unit, description) in GAUGES.items():
        meter.create_observable_gauge(f"setpoint.{name}", [partial(observe, sample)], unit, description)
