"""The `Store` port, on Redis."""

from setpoint_adapters.redis.store import RedisStore

__all__ = ["RedisStore"]
