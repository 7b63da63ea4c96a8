"""`setpoint schema`."""

from enum import StrEnum
from typing import Annotated

import msgspec
from typer import Argument, Option


class Document(StrEnum):
    SPEC = "spec"
    EVENT = "event"
    COMMAND = "command"
    STATUS = "status"
    ASYNCAPI = "asyncapi"


def schema(
    document: Annotated[Document | None, Argument(help="Left out, one object holds them all by name.")] = None,
    prefix: Annotated[str, Option(envvar="SETPOINT_PREFIX", help="Of the topics, for AsyncAPI.")] = "setpoint",
) -> None:
    """Print a JSON Schema, or the AsyncAPI document.

    Example: setpoint schema spec > setpoint.schema.json
    """
    from importlib.metadata import version

    from setpoint_schemas.json_schema import asyncapi, json_schemas
    from setpoint_schemas.topics import Topics

    documents = {**json_schemas(), "asyncapi": asyncapi(Topics(prefix), version("setpoint"))}
    print(msgspec.json.format(msgspec.json.encode(documents[document] if document else documents)).decode())
