"""The one place where settings become adapters."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial

from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.kafka import KafkaLog
from setpoint_adapters.redis import RedisStore
from setpoint_adapters.retry import retry_forever
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics


@asynccontextmanager
async def open_bus(settings: Settings, *, wait: bool = False, create: bool = True) -> AsyncIterator[Bus]:
    """Connect to Kafka, and create the topics that are missing.

    With `wait`, an outage is retried. Without `create`, a mistyped prefix is refused and leaves no topics.
    """
    clock = SystemClock()
    async with open_log(settings) as log:
        topics, keyring = Topics(settings.prefix), Keyring(settings.signing_keys)
        if not create and not await log.offsets(topics.events):
            raise Refused(f"Kafka at {settings.kafka} has no topic {topics.events}: check --prefix, or start a worker")
        connect = partial(Bus.open, log, topics, keyring, clock, settings.partitions)
        yield await (retry_forever(connect, clock) if wait else connect())


def open_log(settings: Settings) -> AbstractAsyncContextManager[KafkaLog]:
    return aclosing(KafkaLog(settings))


def open_store(settings: Settings) -> AbstractAsyncContextManager[RedisStore]:
    return aclosing(RedisStore(settings))
