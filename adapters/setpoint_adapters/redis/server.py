"""How to reach Redis, and what its failures mean."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError
from redis.backoff import NoBackoff

from setpoint_adapters.secret import revealed
from setpoint_adapters.settings import Settings
from setpoint_adapters.tls import TOO_STRICT, tls_context
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable

SOCKET_TIMEOUT_S = 5
SENTINEL_TIMEOUT_S = 2  # Sentinels are asked in turn, so several silent ones must fit in one call.
CALL_TIMEOUT_S = 15
MAX_CONNECTIONS = 2048  # Above the most partitions, each of which may have a commit in flight.

_KEPT_FROM_URL = ("db", "username", "password")
_LOGIN = "check redis_username and redis_password"
_CLUSTER = "set redis_cluster to true"
_PERMANENT_ERRORS = {
    exceptions.AuthenticationError: _LOGIN,
    exceptions.NoPermissionError: "check the user's ACL",
    exceptions.MovedError: _CLUSTER,
}
_PERMANENT_MESSAGES = {
    "CERTIFICATE_VERIFY_FAILED": "check redis_ca_file, and that the certificate names this host",
    "WRONGTYPE": "something else uses keys with this prefix",
    "Cluster mode is not enabled": "set redis_cluster to false",
    "Error compiling script": "Setpoint needs Redis 7 or later",
    "DB index is out of range": "check the number at the end of the address",
}


class RedisServer:
    """A client of one Redis server or cluster, whose calls have a deadline and raise the port's errors."""

    def __init__(self, settings: Settings) -> None:
        self.name = f"Redis at {settings.redis_address}"
        self.client: Any
        self._sentinels: list[Redis] = []
        options: dict[str, Any] = _connection_options(settings, SOCKET_TIMEOUT_S) | {
            "username": settings.redis_username,
            "password": revealed(settings.redis_password),
            "max_connections": MAX_CONNECTIONS,
        }
        if settings.redis_cluster:
            # By default the client forgets the given name once it knows the nodes, whose addresses may all change.
            self.client = RedisCluster.from_url(settings.redis_url, dynamic_startup_nodes=False, **options)
        elif settings.redis_sentinels:
            self.name = f"Redis {settings.redis_sentinel_name} by the Sentinels at {settings.redis_sentinels}"
            self.client = self._primary(settings, options)
        else:
            self.client = Redis.from_url(settings.redis_url, **options)

    async def aclose(self) -> None:
        for client in (self.client, *self._sentinels):
            await client.aclose()

    @asynccontextmanager
    async def call(self) -> AsyncIterator[Any]:
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                yield self.client
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            if isinstance(error, exceptions.ReadOnlyError) and isinstance(self.client, Redis):
                await self.client.connection_pool.disconnect()  # After a fail-over, the name leads to the new primary.
            raise self._failure(error) from None

    def _primary(self, settings: Settings, options: dict[str, Any]) -> Any:
        """A client that asks the Sentinels for the primary's address each time that it connects."""
        tls: dict[str, Any] = {"ssl": True} if _uses_tls(settings) else {}
        own = _connection_options(settings, SENTINEL_TIMEOUT_S) | {
            "password": revealed(settings.redis_sentinel_password)
        }
        sentinel = Sentinel(settings.sentinels, sentinel_kwargs=own | tls)
        self._sentinels = list(sentinel.sentinels)
        in_url: dict[str, Any] = {
            key: value for key, value in parse_url(settings.redis_url).items() if key in _KEPT_FROM_URL
        }
        return sentinel.master_for(settings.redis_sentinel_name, **options | tls | in_url)

    def _failure(self, error: BaseException) -> Refused | Unreachable:
        if isinstance(error, exceptions.RedisClusterException) and error.__cause__:
            return self._failure(error.__cause__)
        cause = str(error).rstrip(".") or "no answer in time"
        if isinstance(error, MasterNotFoundError):  # Its own text is a list of the clients' reprs.
            cause = "no Sentinel names a primary that is up; check redis_sentinel_name and redis_sentinel_password"
        elif isinstance(error.__context__, ConnectionRefusedError):
            cause = "connection refused"
        remedies = [remedy for kind, remedy in _PERMANENT_ERRORS.items() if isinstance(error, kind)]
        remedies += [remedy for words, remedy in _PERMANENT_MESSAGES.items() if words in cause]
        return Refused(f"{self.name}: {cause}; {remedies[0]}") if remedies else Unreachable(cause, server=self.name)


def _connection_options(settings: Settings, timeout_s: float) -> dict[str, Any]:
    return {
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),  # The client's retries would hide an outage for a minute.
        "socket_timeout": timeout_s,
        "socket_connect_timeout": timeout_s,
        "socket_keepalive": True,
        **_tls(settings),
    }


def _uses_tls(settings: Settings) -> bool:
    return settings.redis_url.lower().startswith("rediss:")


def _tls(settings: Settings) -> dict[str, Any]:
    if not _uses_tls(settings):
        return {}
    files = settings.redis_ca_file, settings.redis_cert_file, settings.redis_key_file
    tls_context("redis", *files)  # redis-py reads them only as it connects, and a bad one would look like an outage.
    named = dict(zip(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"), files, strict=True))
    return {**named, "ssl_check_hostname": True, "ssl_exclude_verify_flags": [TOO_STRICT]}
