"""`setpoint schema`."""

from enum import StrEnum
from typing import Annotated

import msgspec
from typer import Argument, Option

from setpoint_adapters.extras import needs_extra


class Document(StrEnum):
    SPEC = "spec"
    EVENT = "event"
    COMMAND = "command"
    STATUS = "status"
    ASYNCAPI = "asyncapi"
    CRDS = "crds"


def schema(
    document: Annotated[Document | None, Argument(help="Left out, one object holds all but crds.")] = None,
    prefix: Annotated[str, Option(envvar="SETPOINT_PREFIX", help="Of the topics, for AsyncAPI.")] = "setpoint",
) -> None:
    """Print a JSON Schema, the AsyncAPI document, or the definitions of the custom resources.

    Example: setpoint schema spec > setpoint.schema.json
    """
    from importlib.metadata import version

    from setpoint_schemas.json_schema import asyncapi, json_schemas
    from setpoint_schemas.topics import Topics

    documents = {**json_schemas(), "asyncapi": asyncapi(Topics(prefix), version("setpoint"))}
    if document == Document.CRDS:
        with needs_extra("kubernetes"):
            from setpoint_adapters.kubernetes.definitions import definitions
        documents[document] = {"apiVersion": "v1", "kind": "List", "items": definitions()}
    print(msgspec.json.format(msgspec.json.encode(documents[document] if document else documents)).decode())
