"""Finds the autoscalers among manifests, and turns each into an app."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from setpoint.core.apps.admission import validate_spec
from setpoint.importer.draft import Draft
from setpoint.importer.fields import Fields
from setpoint.importer.hpa import convert_hpa
from setpoint.importer.keda import convert_scaled_object
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.json_values import json_copy
from setpoint_schemas.values import Id, Opaque

_CONVERTERS = {"HorizontalPodAutoscaler": convert_hpa, "ScaledObject": convert_scaled_object}
_MAX_NAME_CHARS = 63
# These annotations change what an autoscaler does. The last holds the metrics and behavior of `autoscaling/v1`.
_ACTIVE_ANNOTATIONS = (
    "autoscaling.keda.sh/",
    "autoscaling.alpha.kubernetes.io/metrics",
    "autoscaling.alpha.kubernetes.io/behavior",
)


class Imported(Struct):
    """What became of one manifest: a spec with notes, an error, or only a note on why it was passed over."""

    subject: str
    spec: Opaque | None = None
    notes: list[str] = []
    error: str | None = None


class _Owner(Struct):
    kind: str


class _Metadata(Struct, rename="camel"):
    name: Id
    namespace: Id | None = None
    annotations: Opaque = {}
    owner_references: list[_Owner] = []


class _Manifest(Struct):
    kind: str
    metadata: _Metadata
    spec: Opaque

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.metadata.namespace, self.metadata.name)))}"


def import_manifests(documents: Iterable[object]) -> list[Imported]:
    """One result for each autoscaler. Objects of other kinds are passed over, as a chart's output has many."""
    manifests, results = [], []
    for written in _objects(documents):
        if written.get("kind") in (*_CONVERTERS, "ScaledJob"):
            try:
                manifests.append(convert(written, _Manifest, ignore_unknown=True))
            except Refused as error:
                results.append(Imported(f"a {written['kind']}", error=str(error)))
    uses, names = Counter(each.metadata.name for each in manifests), set[str]()
    for manifest in manifests:
        metadata = manifest.metadata
        if manifest.kind == "ScaledJob":
            results.append(Imported(str(manifest), notes=["not carried over: Setpoint scales no Jobs"]))
        elif any(owner.kind == "ScaledObject" for owner in metadata.owner_references):
            results.append(Imported(str(manifest), notes=["passed over, because KEDA made it from a ScaledObject"]))
        else:
            shared = uses[metadata.name] > 1 and metadata.namespace
            name = _unused(f"{metadata.namespace}-{metadata.name}" if shared else metadata.name, names)
            results.append(_imported(manifest, name))
    return results


def _objects(documents: Iterable[object], implied_kind: str | None = None) -> Iterator[dict[str, Any]]:
    """The objects in documents and in lists. The API server names the kind of a list's items only in the list's."""
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict) and isinstance(items := document.get("items"), list):
            yield from _objects(items, str(document.get("kind")).removesuffix("List"))
        elif isinstance(document, dict):
            yield {"kind": implied_kind} | document


def _unused(name: str, taken: set[str]) -> str:
    """A name within the limit that is not yet in `taken`, to which it is added."""
    suffixes = ("", *(f"-{number}" for number in range(2, len(taken) + 2)))
    chosen = next(each for suffix in suffixes if (each := name[: _MAX_NAME_CHARS - len(suffix)] + suffix) not in taken)
    taken.add(chosen)
    return chosen


def _imported(manifest: _Manifest, name: str) -> Imported:
    try:
        fields = Fields(json_copy(manifest.spec, "spec"), "spec")
        draft = Draft(fields.part("scaleTargetRef"), manifest.metadata.namespace)
        _CONVERTERS[manifest.kind](fields, draft)
        deployment = draft.deployment()
        spec = {"app": name, "deployments": {draft.name[:_MAX_NAME_CHARS]: deployment}}
        validate_spec(spec)
    except Refused as error:
        return Imported(str(manifest), error=str(error))
    left = [*fields.unread(), *(key for key in manifest.metadata.annotations if key.startswith(_ACTIVE_ANNOTATIONS))]
    if draft.behavior and not draft.metrics:
        left.append("behavior")
    notes = [*dict.fromkeys(draft.notes), *([f"not carried over: {', '.join(left)}"] if left else [])]
    if deployment.get("policy") == {}:
        notes.append("no metric was carried over, so it has the default policy")
    return Imported(str(manifest), spec, notes)
