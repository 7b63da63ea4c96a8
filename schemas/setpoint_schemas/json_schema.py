"""JSON Schemas and the AsyncAPI document, drawn from the structs."""

from typing import Any, get_args

import msgspec

from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.codec import AnyEvent
from setpoint_schemas.commands import AnyCommand
from setpoint_schemas.rejected import Rejected
from setpoint_schemas.specs import Spec
from setpoint_schemas.status import Status
from setpoint_schemas.topics import Topics

Schema = dict[str, Any]


def json_schemas() -> dict[str, Schema]:
    return {
        "spec": _as_written(_any_of(*get_args(Spec))),
        "event": _any_of(*get_args(AnyEvent)),
        "command": _any_of(*get_args(AnyCommand)),
        "status": _any_of(*get_args(Status)),
    }


def asyncapi(topics: Topics, version: str) -> Schema:
    channels = {
        "events": (topics.events, "receive", get_args(AnyEvent)),
        "commands": (topics.commands, "send", get_args(AnyCommand)),
        "specs": (topics.specs, "send", (AcceptedSpec,)),
        "rejected": (topics.rejected, "send", (Rejected,)),
    }
    kinds = [kind for _, _, each in channels.values() for kind in each]
    payloads, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    key = {"kafka": {"key": {"type": "string", "description": "The name of the app or pool."}}}
    messages = {
        kind: {"name": kind.__struct_config__.tag or kind.__name__, "payload": payload, "bindings": key}
        for kind, payload in zip(kinds, payloads, strict=True)
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Setpoint", "version": version},
        "defaultContentType": "application/json",
        "channels": {
            name: {"address": topic, "messages": {kind.__name__: messages[kind] for kind in each}}
            for name, (topic, _, each) in channels.items()
        },
        "operations": {
            f"{action}{name.title()}": {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
            for name, (_, action, _) in channels.items()
        },
        "components": {"schemas": _standard(components)},
    }


def _any_of(*kinds: type) -> Schema:
    choices, definitions = msgspec.json.schema_components(kinds)
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "anyOf": list(choices), "$defs": _standard(definitions)}


def _standard(schema: Any) -> Any:
    """A schema in which numbers with units may be text, without OpenAPI's `discriminator`, which AsyncAPI lacks."""
    if isinstance(schema, dict):
        widened = {"type": ["number", "string"]} if "x-written-as" in schema else {}
        return {key: _standard(value) for key, value in schema.items() if key != "discriminator"} | widened
    return [_standard(each) for each in schema] if isinstance(schema, list | tuple) else schema


def _as_written(schema: Schema) -> Schema:
    """The spec's schema, with what the parser demands and forgives beyond the structs."""
    definitions = schema["$defs"]
    for definition in definitions.values():
        definition["additionalProperties"] = False
    definitions["PredictiveSpec"]["required"].remove("type")
    definitions["DeploymentSpec"]["properties"]["version"]["anyOf"].append({"type": "number"})
    return schema
