"""From a HorizontalPodAutoscaler of `autoscaling/v1` or `v2`."""

import re
from typing import Literal

from setpoint.importer.draft import Draft, TargetType, matcher, sum_of
from setpoint.importer.fields import Fields
from setpoint_schemas.values import Count, Id, Opaque, Quantity

_DEFAULT_CPU_PERCENT = 80.0
_TARGET_FIELDS = {"AverageValue": "averageValue", "Value": "value", "Utilization": "averageUtilization"}
_OPERATORS = {"In": "=~", "NotIn": "!~", "Exists": "!=", "DoesNotExist": "="}


def convert_hpa(spec: Fields, draft: Draft) -> None:
    draft.settings = {
        "min_replicas": spec.take("minReplicas", Count, 1),
        "max_replicas": spec.take("maxReplicas", Count),
    }
    draft.behavior = spec.take("behavior", Opaque, {})
    metrics = spec.parts("metrics")
    if not metrics:
        percent = spec.take("targetCPUUtilizationPercentage", Quantity, _DEFAULT_CPU_PERCENT)
        draft.add_resource_metric("cpu", None, percent, "Utilization")
    for metric in metrics:
        _convert_metric(metric, draft)


def _convert_metric(metric: Fields, draft: Draft) -> None:
    source = metric.take("type", Literal["Pods", "Object", "External", "Resource", "ContainerResource"])
    fields = metric.part(source[0].lower() + source[1:])
    target = fields.part("target")
    kind = target.take("type", TargetType)
    value = target.take(_TARGET_FIELDS[kind], Quantity)
    if source.endswith("Resource"):
        resource = fields.take("name", Literal["cpu", "memory"])
        draft.add_resource_metric(resource, fields.take("container", Id, None), value, kind)
        return
    named = fields.part("metric")
    name, matchers = named.take("name", Id), _selected(named.part("selector"))
    if source == "Pods":
        matchers += draft.pod_matchers()
    elif source == "Object":
        described = fields.part("describedObject")
        described.take("apiVersion", Id, None)
        label = described.take("kind", Id).lower()
        matchers += [*draft.namespace_matchers(), matcher(label, "=", described.take("name", Id))]
    draft.add_metric(name, sum_of(name, matchers), value, kind)
    draft.notes.append(f"check the query for {name}: your metrics adapter may rename it, or take a rate")


def _selected(selector: Fields) -> list[str]:
    matchers = [matcher(label, "=", value) for label, value in selector.take("matchLabels", dict[str, str], {}).items()]
    for each in selector.parts("matchExpressions"):
        operator = _OPERATORS[each.take("operator", Literal["In", "NotIn", "Exists", "DoesNotExist"])]
        values = "|".join(map(re.escape, each.take("values", list[str], [])))
        matchers.append(matcher(each.take("key", Id), operator, values))
    return matchers
