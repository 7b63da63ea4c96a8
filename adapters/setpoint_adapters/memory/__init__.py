"""Fakes of Kafka and Redis in one process, for the demo and for tests. They pass the real adapters' tests."""

from setpoint_adapters.memory.log import MemoryLog
from setpoint_adapters.memory.store import MemoryStore

__all__ = ["MemoryLog", "MemoryStore"]
