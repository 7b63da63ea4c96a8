"""Setpoint, an event-driven autoscaler for model serving. These names, and `setpoint_schemas`, are its Python API."""

from setpoint.core.base.policy_call import Context
from setpoint.runtime.replay import Replay
from setpoint_schemas import Refused

__all__ = ["Context", "Refused", "Replay"]
