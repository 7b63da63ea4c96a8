"""The log, on Kafka."""

import logging

from setpoint_adapters.kafka.log import KafkaLog

__all__ = ["KafkaLog"]

# Without a handler, Python would print each of aiokafka's retries. Our own errors name the cause.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
