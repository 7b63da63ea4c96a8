"""A cloud that exists only in memory, with delays and failures drawn from a seed."""

from setpoint_adapters.simulated.cloud import Cloud, Simulated
from setpoint_adapters.simulated.faults import FaultProfile

__all__ = ["Cloud", "FaultProfile", "Simulated"]
