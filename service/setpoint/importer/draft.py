"""The deployment that one manifest becomes, and the notes on how it differs."""

import json
import re
from collections.abc import Iterable
from typing import Literal

from setpoint.importer.fields import Fields
from setpoint_schemas.values import Id, Opaque

TargetType = Literal["AverageValue", "Value", "Utilization"]

# How the controller of each kind of workload names its Pods, after the workload's own name.
_POD_SUFFIXES = {"Deployment": "-[a-z0-9]+-[a-z0-9]+", "StatefulSet": "-[0-9]+"}
_USAGE = {"cpu": "rate(container_cpu_usage_seconds_total{%s}[2m])", "memory": "container_memory_working_set_bytes{%s}"}


class Draft:
    """A deployment's spec, while a converter fills it in."""

    def __init__(self, target: Fields, namespace: str | None) -> None:
        self.namespace = namespace
        self.name: str = target.take("name", Id)
        self.kind: str = target.take("kind", Id, "Deployment")
        self.notes: list[str] = []
        self.settings: Opaque = {}
        self.behavior: Opaque = {}
        self.metrics: list[Opaque] = []
        self._gauges: dict[str, str] = {}
        self._api_version: str = target.take("apiVersion", Id, "apps/v1")

    def add_metric(self, name: str, query: str, target: float, kind: TargetType) -> None:
        """Adds a gauge that a PromQL query measures, and a target for it."""
        taken = {"load", "rate", *self._gauges}
        unique = next(each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))) if each not in taken)
        self._gauges[unique] = query
        whole = int(target) if target.is_integer() else target
        self.metrics.append({"name": unique, "target": whole} | ({"type": kind} if kind == "Value" else {}))

    def add_resource_metric(self, resource: str, container: str | None, target: float, kind: TargetType) -> None:
        """Adds the Pods' use of `cpu` or `memory`, from the series of cAdvisor and kube-state-metrics."""
        labels = ",".join([*self.pod_matchers(), matcher("container", "=" if container else "!=", container or "")])
        usage = _USAGE[resource] % labels
        if kind == "Utilization":
            requests = f"kube_pod_container_resource_requests{{{labels},{matcher('resource', '=', resource)}}}"
            usage = f"100 * sum by (pod) ({usage}) / sum by (pod) ({requests})"
        self.add_metric(resource, f"sum({usage})", target, "AverageValue")
        self.notes.append(f"{resource} is read from Prometheus, which must scrape cAdvisor and kube-state-metrics")

    def namespace_matchers(self) -> list[str]:
        return [matcher("namespace", "=", self.namespace)] if self.namespace else []

    def pod_matchers(self) -> list[str]:
        pattern = self.name.replace(".", "[.]") + _POD_SUFFIXES.get(self.kind, "-.+")
        return [*self.namespace_matchers(), matcher("pod", "=~", pattern)]

    def deployment(self) -> Opaque:
        workload = {"namespace": self.namespace, "apiVersion": self._api_version, "kind": self.kind, "name": self.name}
        workload = {key: value for key, value in workload.items() if value not in (None, "apps/v1")}
        spec = {"mode": "shadow", "workload": workload, **self.settings}
        if self.metrics:
            policy = {"type": "hpa", "metrics": self.metrics} | ({"behavior": self.behavior} if self.behavior else {})
            return spec | {"policy": policy, "prometheus": {"gauges": self._gauges}}
        return spec if spec["min_replicas"] == spec["max_replicas"] else spec | {"policy": {}}


def matcher(label: str, operator: str, value: str) -> str:
    """One of PromQL's label matchers. A label is spelt as Prometheus spells those that it takes from Kubernetes."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', label)}{operator}{json.dumps(value, ensure_ascii=False)}"


def sum_of(metric: str, matchers: Iterable[str]) -> str:
    if re.fullmatch(r"[A-Za-z_:][A-Za-z0-9_:]*", metric):
        return f"sum({metric}{{{','.join(matchers)}}})"
    return f"sum({{{','.join([matcher('__name__', '=', metric), *matchers])}}})"
