"""A cloud that exists only in memory, and misbehaves as a seed tells it to."""

from setpoint_adapters.simulated.cloud import Cloud
from setpoint_adapters.simulated.faults import FaultProfile
from setpoint_adapters.simulated.platform import Simulated

__all__ = ["Cloud", "FaultProfile", "Simulated"]
