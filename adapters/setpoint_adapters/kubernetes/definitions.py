"""The CustomResourceDefinitions, drawn from the structs.

An API server takes only structural schemas, which have no references and no unions. Where a field may have several
forms, its schema here allows them all, and Setpoint's own check has the last word.
"""

from typing import Any

import msgspec

from setpoint_adapters.kubernetes.custom_resources import ObjectStatus
from setpoint_schemas.json_schema import Schema, json_schemas
from setpoint_schemas.kinds import APP, GROUP, POOL, VERSION, Kind

# An API server drops unknown fields in silence, and a misspelt `mode: shadow` would then scale for real. So they are
# kept, for Setpoint to refuse. A definition that is older than Setpoint loses no field either.
_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_COPIED = ("type", "enum", "format", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_COLUMNS = (
    ("Target", "integer", ".status.target"),
    ("Ready", "integer", ".status.ready"),
    ("Accepted", "string", '.status.conditions[?(@.type=="Accepted")].status'),
    ("Attention", "string", ".status.attention"),
    ("Age", "date", ".metadata.creationTimestamp"),
)


def definitions() -> list[Schema]:
    return [_definition(APP), _definition(POOL)]


def _spec_schema(kind: Kind) -> Schema:
    """The schema of the specs that this kind holds, without the field that names them."""
    any_spec = json_schemas()["spec"]
    choices = (_structural(each, any_spec["$defs"]) for each in any_spec["anyOf"])
    spec = _union([each for each in choices if kind.field in each["required"]])
    del spec["properties"][kind.field]
    return spec | {"required": [field for field in spec.get("required", []) if field != kind.field]}


def _definition(kind: Kind) -> Schema:
    written_status = msgspec.json.schema(ObjectStatus)
    status = _structural(written_status, written_status["$defs"])
    status["properties"]["conditions"] |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    schema = {
        "type": "object",
        "description": f"A Setpoint {kind.field}, which has the name of this object.",
        "required": ["spec"],
        "properties": {"spec": _spec_schema(kind), "status": status},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": name, "type": type_, "jsonPath": path} for name, type_, path in _COLUMNS],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "categories": ["setpoint"]},
            "versions": [version],
        },
    }


def _structural(schema: Schema, structs: Schema) -> Schema:
    """One JSON Schema as a structural one. Defaults are left out, since a version is a hash of what was written."""
    described = {"description": schema["description"]} if "description" in schema else {}
    if "$ref" in schema:
        return _structural(structs[schema["$ref"].rpartition("/")[2]], structs) | described
    if "anyOf" in schema:
        choices = [_structural(each, structs) for each in schema["anyOf"] if each.get("type") != "null"]
        return _union(choices) | described | ({"nullable": True} if len(choices) < len(schema["anyOf"]) else {})
    if isinstance(schema.get("type"), list) or not schema.keys() & {"type", "enum"}:
        return _ANYTHING | described
    return (
        {"type": "string"}
        | described
        | {key: schema[key] for key in _COPIED if key in schema}
        | _parts(schema, structs)
    )


def _parts(schema: Schema, structs: Schema) -> Schema:
    if "items" in schema:
        return {"items": _structural(schema["items"], structs)}
    if "properties" in schema:
        properties = {name: _structural(each, structs) for name, each in schema["properties"].items()}
        required = {"required": list(schema["required"])} if schema["required"] else {}
        return {"properties": properties} | required | _ANYTHING
    if values := schema.get("additionalProperties"):
        return {"additionalProperties": _structural(values, structs)}
    return _ANYTHING if schema.get("type") == "object" else {}


def _union(choices: list[Schema]) -> Schema:
    """A schema that allows what any of the choices does. That of several structs has the fields of them all."""
    first = choices[0]
    if all(each == first for each in choices):
        return first
    if all("enum" in each for each in choices):
        return {"type": "string", "enum": [word for each in choices for word in each["enum"]]}
    if not all("properties" in each for each in choices):
        return dict(_ANYTHING)
    fields: dict[str, list[Any]] = {}
    for choice in choices:
        for name, field in choice["properties"].items():
            fields.setdefault(name, []).append(field)
    return {"type": "object", "properties": {name: _union(each) for name, each in fields.items()}} | _ANYTHING
