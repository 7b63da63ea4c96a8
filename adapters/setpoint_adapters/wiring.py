"""The one place where settings become adapters."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.kafka import KafkaLog
from setpoint_adapters.redis import RedisStore
from setpoint_adapters.retry import retry_forever
from setpoint_adapters.settings import Settings
from setpoint_adapters.sqlite import SqliteLog, SqliteStore
from setpoint_schemas import Refused
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics


@asynccontextmanager
async def open_bus(settings: Settings, *, wait: bool = False, create: bool = True) -> AsyncIterator[Bus]:
    """Connect to Kafka or open the state folder, and create the topics that are missing.

    With `wait`, an outage is retried. Without `create`, a mistyped prefix is refused and leaves no topics.
    """
    clock = SystemClock()
    opening = (
        aclosing(SqliteLog(Path(settings.state), settings.prefix, clock)) if settings.state else open_log(settings)
    )
    async with opening as log:
        topics, keyring = Topics(settings.prefix), Keyring(settings.signing_keys)
        if not create and not await log.partitions(topics.events):
            where = settings.state or f"Kafka at {settings.kafka}"
            raise Refused(f"{where} has no topic {topics.events}: check --prefix, or start a worker")
        # One process gains nothing from more partitions, and each would wait for the disk once a second.
        connect = partial(Bus.open, log, topics, keyring, clock, 1 if settings.state else settings.partitions)
        yield await (retry_forever(connect, clock) if wait else connect())


def open_log(settings: Settings) -> AbstractAsyncContextManager[KafkaLog]:
    return aclosing(KafkaLog(settings))


def open_store(settings: Settings) -> AbstractAsyncContextManager[RedisStore | SqliteStore]:
    return aclosing(SqliteStore(Path(settings.state), settings.prefix) if settings.state else RedisStore(settings))
