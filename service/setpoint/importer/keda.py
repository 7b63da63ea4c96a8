"""From one of KEDA's ScaledObjects."""

import re

from setpoint.importer.draft import Draft, TargetType
from setpoint.importer.fields import Fields
from setpoint_schemas.values import Count, Id, Opaque, Quantity

_DEFAULT_MAX_REPLICAS = 100


def convert_scaled_object(spec: Fields, draft: Draft) -> None:
    low, high = spec.take("minReplicaCount", Count, 0), spec.take("maxReplicaCount", Count, _DEFAULT_MAX_REPLICAS)
    draft.settings = {"min_replicas": low, "max_replicas": high}
    draft.behavior = spec.part("advanced").part("horizontalPodAutoscalerConfig").take("behavior", Opaque, {})
    _convert_fallback(spec.part("fallback"), draft)
    triggers, schedules = spec.parts("triggers"), []
    for trigger in triggers:
        kind, name = trigger.take("type", Id), trigger.take("name", Id, None)
        if kind == "cron":
            schedules.append(_schedule(trigger.part("metadata"), low, high))
        elif kind == "prometheus":
            _convert_prometheus(trigger, name or "query", draft)
        elif kind in ("cpu", "memory"):
            _convert_resource(trigger, kind, draft)
        else:
            draft.notes.append(f"not carried over: {trigger.path}, of type {kind}")
            trigger.skip()
    if schedules and len(schedules) == len(triggers):
        # With no metric there is nothing to decide by, so the bounds alone must bring the count down again.
        draft.settings["max_replicas"] = low
        schedules = [each | {"max_replicas": each["min_replicas"]} for each in schedules]
    if schedules:
        draft.settings["schedules"] = schedules


def _convert_fallback(fallback: Fields, draft: Draft) -> None:
    replicas, behavior = fallback.take("replicas", Count, None), fallback.take("behavior", Id, "static")
    if replicas is not None and behavior in ("static", "currentReplicasIfHigher"):
        draft.settings["fallback_replicas"] = replicas
    if replicas is not None and behavior in ("static", "currentReplicasIfLower"):
        draft.notes.append(f"fallback: missing metrics never lower the count, as KEDA's `{behavior}` may")


def _schedule(metadata: Fields, low: int, high: int) -> Opaque:
    return {
        "cron": metadata.take("start", Id),
        "end": metadata.take("end", Id),
        "timezone": metadata.take("timezone", Id),
        "min_replicas": min(max(metadata.take("desiredReplicas", Count), low), high),
    }


def _convert_prometheus(trigger: Fields, name: str, draft: Draft) -> None:
    metadata = trigger.part("metadata")
    name, kind = metadata.take("metricName", Id, name), trigger.take("metricType", TargetType, "AverageValue")
    draft.add_metric(name, metadata.take("query", str).strip(), metadata.take("threshold", Quantity), kind)
    if address := metadata.take("serverAddress", str, None):
        draft.notes.append(f"set prometheus.url in the settings to {re.sub(r'(?<=//).*@', '', address)}")
    if metadata.take("ignoreNullValues", bool, True):
        draft.notes.append("an empty reply holds the count, where KEDA takes it for zero; `or vector(0)` restores that")


def _convert_resource(trigger: Fields, resource: str, draft: Draft) -> None:
    metadata = trigger.part("metadata")
    kind = trigger.take("metricType", TargetType, None) or metadata.take("type", TargetType)
    container, value = metadata.take("containerName", Id, None), metadata.take("value", Quantity)
    draft.add_resource_metric(resource, container, value, kind)
