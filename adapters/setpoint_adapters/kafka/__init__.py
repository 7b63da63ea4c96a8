"""The log, on Kafka."""

import logging

from aiokafka.errors import KafkaError

from setpoint_adapters.kafka.header_names import tolerate_any_header_name
from setpoint_adapters.kafka.log import KafkaLog

__all__ = ["KafkaLog"]


def _is_news(record: logging.LogRecord) -> bool:
    """A call that we gave up on fails later, unseen. Its caller has reported that already."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, KafkaError) and "exception was never retrieved" in record.getMessage())


tolerate_any_header_name()
logging.getLogger("asyncio").addFilter(_is_news)
# Without a handler, Python would print each of aiokafka's retries. Our own errors name the cause.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
