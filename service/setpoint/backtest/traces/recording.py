"""The traffic of one deployment in a log of events, such as `setpoint record` writes."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from setpoint.backtest.select_deployment import select_deployment
from setpoint.backtest.traces.series import from_counter
from setpoint.backtest.traces.trace import MAX_ROWS, ReadOptions, Traffic
from setpoint_schemas import Refused
from setpoint_schemas.codec import EVENT_TYPES, convert_event
from setpoint_schemas.events import Metric, ReplicaStatus


def is_event(document: object) -> bool:
    """Whether a document is meant as an event. One with a wrong type counts, so that the refusal names the type."""
    if not isinstance(document, dict) or "ts" not in document:
        return False
    return str(document.get("type")) in EVENT_TYPES or {"app", "deployment", "source"} <= document.keys()


def read_recording(documents: Iterable[tuple[str, object]], options: ReadOptions) -> Traffic:
    readings: dict[str, dict[str, array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))
    replicas: set[tuple[str, str]] = set()
    for number, (place, document) in enumerate(documents):
        if number >= MAX_ROWS:
            raise Refused(f"it has over {MAX_ROWS:,} events; keep those of one deployment")
        try:
            event = convert_event(document)
        except Refused as error:
            raise Refused(f"{place}: {error}") from None
        if isinstance(event, ReplicaStatus):
            replicas.add((f"{event.app}/{event.deployment}", event.replica))
        elif isinstance(event, Metric) and event.requests is not None:
            name = f"{event.app}/{event.deployment}"
            readings[name][event.source].extend((event.ts, event.requests))
            if event.kind == "replica":
                replicas.add((name, event.source))
    if not readings:
        raise Refused("none of its events is a metric with the counter `requests`, so the arrivals are unknown")
    name = select_deployment(readings, options.deployment)
    views: dict[str, list[Traffic]] = defaultdict(list)
    for source, pairs in readings[name].items():
        kind = "replicas" if (name, source) in replicas else "gateways"
        views[kind].append(from_counter(*np.frombuffer(pairs).reshape(-1, 2).T))
    # Gateways and replicas see the same requests, so the larger view counts.
    totals = [
        Traffic.total(parts, [f"The traffic is that of {name}, as its {kind} counted it."])
        for kind, parts in views.items()
    ]
    return max(totals, key=lambda traffic: traffic.counts.sum())
