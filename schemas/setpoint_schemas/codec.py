"""Events and commands to and from JSON."""

import codecs
import json
from contextlib import suppress
from typing import Any, get_args

import msgspec

from setpoint_schemas import events
from setpoint_schemas.commands import AnyCommand, Command
from setpoint_schemas.convert import convert, tagged
from setpoint_schemas.errors import Refused, shown
from setpoint_schemas.events import Apply, ConfigObserved, Event, Metric
from setpoint_schemas.json_values import json_copy, native_or_refuse
from setpoint_schemas.messages import AnyMessage
from setpoint_schemas.times import parse_time
from setpoint_schemas.values import MAX_DEPTH, MAX_EVENT_BYTES

AnyEvent = (
    events.Apply
    | events.Delete
    | events.Pin
    | events.RolloutRetry
    | events.Metric
    | events.ScaleObserved
    | events.ReplicaStatus
    | events.ConfigObserved
    | events.CommandResult
    | events.ObserveResult
    | events.Demand
    | events.CapacityObserved
    | events.InstanceStatus
    | events.LaunchFailed
    | events.TerminateFailed
    | events.Inventory
    | AnyMessage
)
EVENT_TYPES: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyEvent)}

encode = msgspec.json.Encoder(enc_hook=native_or_refuse).encode
_decode_exact = msgspec.json.Decoder(AnyEvent).decode
_decode_command = msgspec.json.Decoder(AnyCommand).decode


def decode_event(data: bytes) -> Event:
    """The event in a JSON document. Raises `Refused`, naming the field."""
    if len(data) > MAX_EVENT_BYTES:
        raise Refused(f"the event is over the limit of {MAX_EVENT_BYTES // 1024} KB")
    try:
        event: Event = _decode_exact(data)
    except (ValueError, RecursionError):
        return convert_event(_decode_naming_nan(data))
    return event if type(event) is Metric else _checked(event)


def convert_event(written: object) -> Event:
    """The event in decoded JSON. It also takes RFC 3339, finer units of Unix time, and numbers in quotes."""
    if not isinstance(written, dict):
        raise Refused(f"an event is a JSON object, got {shown(written)}")
    tag = written.get("type")
    kind = (isinstance(tag, str) and EVENT_TYPES.get(tag)) or tagged(written, EVENT_TYPES.values())
    try:
        event = msgspec.convert({**written, "ts": parse_time(written.get("ts"))}, kind, strict=False)
    except (ValueError, RecursionError):
        event = convert(written, kind, ignore_unknown=True)  # Slower, but it forgives more and explains better.
    event = _checked(event)
    try:
        encode(event)
    except UnicodeError:
        json_copy(msgspec.to_builtins(event))  # The copy refuses half a surrogate pair, and names the field.
    return event


def decode_command(data: bytes) -> Command:
    try:
        command: Command = _decode_command(data)
    except (ValueError, RecursionError) as error:
        raise Refused(f"not a command that this release knows: {error}") from None
    return command


def decode_json(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise Refused(f"nested more than {MAX_DEPTH} levels deep") from None
    except UnicodeError:
        raise Refused("the text is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise Refused(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def _decode_naming_nan(data: bytes) -> Any:
    """Decode JSON, and name the field that holds a `NaN` or `Infinity`, which Python and others write."""
    try:
        return decode_json(data)
    except Refused:
        with suppress(json.JSONDecodeError, UnicodeError, RecursionError):
            convert_event(json.loads(data, parse_int=float))
        raise


def _checked(event: Event) -> Event:
    match event:
        case Apply():
            event = msgspec.structs.replace(event, spec=json_copy(event.spec, "spec"))
            _ = event.owner  # Raises if the spec names no owner, without which the event cannot be routed.
        case ConfigObserved():
            event = msgspec.structs.replace(event, config=json_copy(event.config, "config"))
    return event
