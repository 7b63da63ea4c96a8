"""Setpoint's events, commands and specs. It needs only msgspec, so a producer can use it alone."""

from setpoint_schemas.codec import decode_command, decode_event, encode
from setpoint_schemas.errors import Refused
from setpoint_schemas.spec_parser import parse_spec

__all__ = ["Refused", "decode_command", "decode_event", "encode", "parse_spec"]
