"""The `Log` port, on Kafka."""

from setpoint_adapters.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
