"""A cloud that exists only in memory, and misbehaves as a seed tells it to."""

from setpoint_adapters.simulated.cloud import Cloud
from setpoint_adapters.simulated.platform import Simulated
from setpoint_adapters.simulated.weather import Weather

__all__ = ["Cloud", "Simulated", "Weather"]
