"""How to reach the brokers, and what their failures mean."""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import structlog
from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from setpoint_adapters.kafka.hedging import first_answer
from setpoint_adapters.kafka.tokens import TokenRefused, token_provider
from setpoint_adapters.settings import Settings
from setpoint_adapters.tls import tls_context
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

REQUEST_TIMEOUT_S = 10
CALL_TIMEOUT_S = 15
PROBE_TIMEOUT_S = 3
STOP_TIMEOUT_S = 3
NO_LEADER = -1

logger = structlog.get_logger()
_NO_OUTPUT = logging.NullHandler()

_LOGIN = "check kafka_username, kafka_password and kafka_sasl_mechanism, or the token"
_ACLS = "check the user's ACLs"
_PERMANENT_ERRORS: dict[type[Exception], str] = {
    ssl.SSLCertVerificationError: "check kafka_ca_file, and that the certificate names this host",
    errors.SaslAuthenticationFailed: _LOGIN,
    errors.UnsupportedSaslMechanismError: _LOGIN,
    TokenRefused: "check kafka_username, kafka_password and kafka_token_scope",
    errors.IllegalSaslStateError: "this listener may not take SASL",
    errors.TopicAuthorizationFailedError: _ACLS,
    errors.GroupAuthorizationFailedError: _ACLS,
    errors.ClusterAuthorizationFailedError: _ACLS,
    errors.InvalidSessionTimeoutError: "set session_timeout within the broker's group.min and max.session.timeout.ms",
    errors.InvalidReplicationFactorError: "set replication to no more than the number of brokers",
    errors.InvalidTopicError: "check the topic's name",
    errors.MessageSizeTooLargeError: "a record may have 1 MiB, and max.message.bytes must allow that",
}


class Offline(Unreachable):
    """The cluster answers, and says that a partition has no leader."""


class Brokers:
    """The addresses and credentials of one cluster, which all its clients share."""

    def __init__(self, settings: Settings) -> None:
        self.name = f"Kafka at {','.join(settings.brokers)}"
        self._addresses = list(settings.brokers)  # Clients try them in this order, which `start` keeps up to date.
        self._security = _security(settings)
        self._token_checked = False
        # Our own errors name each cause. Without a handler, Python would also print each of aiokafka's retries.
        logging.getLogger("aiokafka").addHandler(_NO_OUTPUT)
        logging.getLogger("asyncio").addFilter(_is_unreported)

    def options(self, **more: Any) -> dict[str, Any]:
        """The arguments for any of aiokafka's clients."""
        return {
            "bootstrap_servers": self._addresses,
            "client_id": "setpoint",
            "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
            "metadata_max_age_ms": 30_000,
            **self._security,
            **more,
        }

    @asynccontextmanager
    async def call(self, doing: str | None = None) -> AsyncIterator[None]:
        """Wrap a call in a deadline, and translate its errors. aiokafka retries some requests for ever."""
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                yield
        except (errors.KafkaError, OSError) as error:
            raise self.failure(error, doing) from None

    async def start(self, start: Callable[[], Awaitable[None]], stop: Callable[[], Awaitable[None]]) -> None:
        try:
            async with self.call():
                try:
                    await self._prefer_answering()
                    await self._check_token()
                    await start()
                except errors.KafkaConnectionError:
                    await self._probe()
                    raise
        except BaseException:
            await stop_quietly(stop())
            raise

    def failure(self, error: Exception, doing: str | None = None) -> Refused | Unreachable:
        """The port's error for one of aiokafka's."""
        cause = f"{_cause(error)}, while {doing}" if doing else _cause(error)
        if remedy := _PERMANENT_ERRORS.get(type(error)):
            return Refused(f"{self.name}: {cause}; {remedy}")
        return Unreachable(cause, server=self.name)

    def no_leader(self, topic: str, partition: int) -> Offline:
        return Offline(f"partition {partition} of {topic} is offline: no broker leads it", server=self.name)

    async def _prefer_answering(self) -> None:
        """Move an address that answers to the front, because a client waits out a frozen broker before the next."""

        async def probe(address: str) -> None:
            [(host, port, _)] = collect_hosts([address])
            (await self._connect(host, port)).close()

        if len(self._addresses) > 1:
            with suppress(errors.KafkaError, OSError):  # The start that follows names the cause.
                answering, _ = await first_answer(list(self._addresses), probe)
                self._addresses.sort(key=lambda address: address != answering)

    async def _check_token(self) -> None:
        """Raise if a broker rejects the bearer token.

        aiokafka takes the broker's error for a success, and then reads an empty reply to its next request.
        """
        if self._token_checked or "sasl_oauth_token_provider" not in self._security:
            return
        for host, port, _ in collect_hosts(self._addresses, randomize=False):
            with suppress(errors.KafkaConnectionError, OSError), closing(await self._connect(host, port)) as connection:
                reply = await connection.send(MetadataRequest([], allow_auto_topic_creation=False))
                if not reply.brokers:
                    raise errors.SaslAuthenticationFailed("the broker did not accept the token")
                self._token_checked = True
                return

    async def _connect(self, host: str, port: int) -> Any:
        return await create_conn(host, port, request_timeout_ms=PROBE_TIMEOUT_S * 1000, **self._security)

    async def _probe(self) -> None:
        """Open one connection, to raise the cause of a failed start. A client only logs that cause."""
        host, port, _ = collect_hosts(self._addresses, randomize=False)[0]
        try:
            connection = await self._connect(host, port)
        except (errors.KafkaConnectionError, ConnectionResetError, ssl.SSLError) as error:
            if type(error) in _PERMANENT_ERRORS:
                raise
            raise Unreachable("it hung up; check the port, kafka_tls and kafka_username", server=self.name) from None
        connection.close()


async def stop_quietly(stopping: Awaitable[None]) -> None:
    """Await a client's stop, which can hang, or raise what ended a background task, even a `CancelledError`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(STOP_TIMEOUT_S):
            [outcome] = await asyncio.gather(stopping, return_exceptions=True)
        if isinstance(outcome, Exception) and not isinstance(outcome, errors.KafkaError | OSError):
            logger.warning("a Kafka client failed as it was discarded", error=repr(outcome))


def _is_unreported(record: logging.LogRecord) -> bool:
    """False for the late failure of a call that has timed out, which its caller has reported already."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, errors.KafkaError) and "exception was never retrieved" in record.getMessage())


def _security(settings: Settings) -> dict[str, Any]:
    security: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
    if settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file or settings.kafka_aws_region:
        context = tls_context("kafka", settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file)
        security = {"security_protocol": "SSL", "ssl_context": context}
    if tokens := token_provider(settings):
        security |= {
            "security_protocol": f"SASL_{security['security_protocol']}",
            "sasl_mechanism": "OAUTHBEARER",
            "sasl_oauth_token_provider": tokens,
        }
    elif settings.kafka_password:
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
