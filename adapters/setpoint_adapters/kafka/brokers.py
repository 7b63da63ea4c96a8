"""How to reach the brokers, and what their failures mean."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import structlog
from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn

from setpoint_adapters.settings import Settings
from setpoint_adapters.tls import tls_context
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

REQUEST_TIMEOUT_S = 10
CALL_TIMEOUT_S = 15
PROBE_TIMEOUT_S = 3
STOP_TIMEOUT_S = 3

logger = structlog.get_logger()

_LOGIN = "check kafka_username, kafka_password and kafka_sasl_mechanism"
_ACLS = "check the user's ACLs"
_LASTING: dict[type[Exception], str] = {
    ssl.SSLCertVerificationError: "check kafka_ca_file, and that the certificate names this host",
    errors.SaslAuthenticationFailed: _LOGIN,
    errors.UnsupportedSaslMechanismError: _LOGIN,
    errors.IllegalSaslStateError: "this listener may not take SASL",
    errors.TopicAuthorizationFailedError: _ACLS,
    errors.GroupAuthorizationFailedError: _ACLS,
    errors.ClusterAuthorizationFailedError: _ACLS,
    errors.InvalidSessionTimeoutError: "set session_timeout within the broker's group.min and max.session.timeout.ms",
    errors.InvalidReplicationFactorError: "set replication to no more than the number of brokers",
    errors.InvalidTopicError: "check the topic's name",
    errors.PolicyViolationError: "create the topics by hand",
    errors.MessageSizeTooLargeError: "a record may have 1 MiB, and max.message.bytes must allow that",
}


class Brokers:
    def __init__(self, settings: Settings) -> None:
        self.name = f"Kafka at {','.join(settings.brokers)}"
        self._addresses = settings.brokers
        self._security = _security(settings)

    def options(self, **more: Any) -> dict[str, Any]:
        """For any of aiokafka's clients."""
        return {
            "bootstrap_servers": self._addresses,
            "client_id": "setpoint",
            "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
            "metadata_max_age_ms": 30_000,
            **self._security,
            **more,
        }

    @asynccontextmanager
    async def call(self) -> AsyncIterator[None]:
        """aiokafka retries some requests for ever, so each call gets a deadline."""
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                yield
        except (errors.KafkaError, OSError) as error:
            raise self.failure(error) from None

    async def start(self, start: Callable[[], Awaitable[None]], stop: Callable[[], Awaitable[None]]) -> None:
        try:
            async with self.call():
                try:
                    await start()
                except errors.KafkaConnectionError:
                    await self._probe()
                    raise
        except BaseException:
            await stopped(stop())
            raise

    def failure(self, error: Exception) -> Refused | Unreachable:
        if remedy := _LASTING.get(type(error)):
            return Refused(f"{self.name}: {_cause(error)}; {remedy}")
        return Unreachable(_cause(error), server=self.name)

    async def _probe(self) -> None:
        """A client that cannot start only logs why. One connection of our own raises it."""
        host, port, _ = collect_hosts(self._addresses)[0]
        try:
            connection = await create_conn(host, port, request_timeout_ms=PROBE_TIMEOUT_S * 1000, **self._security)
        except (errors.KafkaConnectionError, ConnectionResetError, ssl.SSLError) as error:
            if type(error) in _LASTING:
                raise
            raise Unreachable("it hung up; check the port, kafka_tls and kafka_username", server=self.name) from None
        connection.close()


async def stopped(stopping: Awaitable[None]) -> None:
    """Stopping a client can hang, or raise what ended one of its background tasks, even a `CancelledError`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(STOP_TIMEOUT_S):
            [outcome] = await asyncio.gather(stopping, return_exceptions=True)
        if isinstance(outcome, Exception) and not isinstance(outcome, errors.KafkaError | OSError):
            logger.warning("a Kafka client failed as it was discarded", error=repr(outcome))


def _security(settings: Settings) -> dict[str, Any]:
    security: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
    if settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file:
        context = tls_context("kafka", settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file)
        security = {"security_protocol": "SSL", "ssl_context": context}
    if settings.kafka_password:
        security |= {
            "security_protocol": f"SASL_{security['security_protocol']}",
            "sasl_mechanism": settings.kafka_sasl_mechanism,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password.reveal(),
        }
    return security


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "no answer in time"
        case errors.UnknownTopicOrPartitionError(args=()):  # How aiokafka gives up waiting for metadata.
            return "no answer in time, or a topic is missing"
        case errors.ProducerClosed():
            return "given up, because an earlier write failed"
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message})"
        case ConnectionError(errno=int(code)):
            return os.strerror(code).lower()
    return str(error)
