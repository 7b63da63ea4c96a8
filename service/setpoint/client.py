"""For programs that tell Setpoint about their traffic."""

from setpoint_adapters.client.middleware import LoadMiddleware, queued
from setpoint_adapters.client.producer import Producer
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

__all__ = ["LoadMiddleware", "Producer", "Refused", "Unreachable", "queued"]
