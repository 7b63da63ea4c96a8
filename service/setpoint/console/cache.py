"""A cache that lets many viewers share one read of the store."""

import asyncio
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any, Generic, TypeVar

from setpoint_schemas.ports import Clock

K = TypeVar("K")
V = TypeVar("V")

MIN_KEPT_S = 1.0
MAX_KEPT_S = 15.0
KEPT_TIMES_LONGER = 20


class Cache(Generic[K, V]):
    """Keeps an answer twenty times as long as it took to get, so a large or busy store is read less often."""

    def __init__(self, read: Callable[[K], Coroutine[Any, Any, V]], clock: Clock) -> None:
        self._read = read
        self._clock = clock
        self._reads: dict[K, asyncio.Task[V]] = {}
        self._expiries: dict[K, float] = {}

    async def get(self, key: K) -> V:
        now = self._clock.monotonic()
        for expired in [each for each, expiry in self._expiries.items() if expiry <= now]:
            del self._reads[expired], self._expiries[expired]
        if key not in self._reads:
            self._reads[key], self._expiries[key] = asyncio.create_task(self._timed(key)), inf
        return await asyncio.shield(self._reads[key])  # A viewer who leaves must not cancel it for the others.

    async def _timed(self, key: K) -> V:
        started, kept_s = self._clock.monotonic(), 0.0
        try:
            value = await self._read(key)
            kept_s = min(max(KEPT_TIMES_LONGER * (self._clock.monotonic() - started), MIN_KEPT_S), MAX_KEPT_S)
            return value
        finally:
            self._expiries[key] = self._clock.monotonic() + kept_s
