"""The loop that every actuator shares: read commands, skip what is stale, act, and report again and again."""

from setpoint.actuators.actuator import Actuator
from setpoint.actuators.limits import Limits

__all__ = ["Actuator", "Limits"]
