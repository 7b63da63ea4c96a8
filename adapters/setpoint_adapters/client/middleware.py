"""ASGI middleware that reports a gateway's load. A request only changes a few numbers; a task sends them."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from setpoint_adapters.client.producer import Producer
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.events import Metric
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.values import Duration, Period

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

PROBES = frozenset({"/health", "/healthz", "/livez", "/readyz", "/ready", "/ping", "/metrics"})
LAST_REPORT_S = 1.0

logger = logging.getLogger("setpoint.client")


class _Times(Struct):
    interval: Period
    max_wait: Duration | None


@dataclass(eq=False, slots=True)
class _Request:
    waits: int = 0
    waited_s: float = 0.0


_current: ContextVar[_Request | None] = ContextVar("setpoint_request", default=None)


@contextmanager
def queued() -> Iterator[None]:
    """Within this block, the current request counts as waiting for a replica, and not as being served."""
    request, started = _current.get() or _Request(), time.monotonic()
    request.waits += 1
    try:
        yield
    finally:
        request.waits -= 1
        request.waited_s += time.monotonic() - started


class LoadMiddleware:
    """Reports the requests to `deployment`, written `APP/DEPLOYMENT`, every `interval`, idle or not.

    `counts` picks them by their ASGI scope: by default, all HTTP requests but probes. With `max_wait`, those that
    were `queued()` for longer are reported as late. The producer is closed when the server shuts down.
    """

    def __init__(
        self,
        app: App,
        deployment: str,
        *,
        producer: Producer | None = None,
        counts: Callable[[Message], bool] | None = None,
        source: str | None = None,
        interval: float | str = 1.0,
        max_wait: float | str | None = None,
    ) -> None:
        owner, slash, name = deployment.partition("/")
        if not slash:
            raise Refused("deployment: expected APP/DEPLOYMENT, such as chat/llm")
        self._about = {"type": "metric", "app": owner, "deployment": name}
        convert(self._about | {"ts": 0, "source": source or "default"}, Metric)
        self._app = app
        self._producer = producer or Producer()
        self._counts = counts or _is_work
        self._source = source
        self._times = convert({"interval": interval, "max_wait": max_wait}, _Times)
        self._open: set[_Request] = set()
        self._arrivals = 0
        self._late = 0
        self._reporter: asyncio.Task[None] | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if self._reporter is None or self._reporter.done():
            self._reporter = asyncio.create_task(self._keep_reporting(), context=Context())
        if scope["type"] == "lifespan":
            await self._app(scope, self._stopping_at_shutdown(receive), send)
        elif self._counts(scope):
            with self._counted():
                await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        request = _Request()
        self._arrivals += 1
        self._open.add(request)
        token = _current.set(request)
        try:
            yield
        finally:
            self._open.remove(request)
            self._late += self._times.max_wait is not None and request.waited_s > self._times.max_wait
            _current.reset(token)

    async def _keep_reporting(self) -> None:
        failing = False
        while True:
            try:
                await self._report()
                failing = False
            except (Refused, Unreachable) as error:  # Nothing is kept: the next report holds all that this one did.
                if not failing:
                    logger.warning("cannot report the load, and will keep trying: %s", error)
                failing = True
            await asyncio.sleep(self._times.interval)

    async def _report(self) -> None:
        waiting = sum(request.waits > 0 for request in self._open)
        load = {
            "source": self._source or f"{socket.gethostname()[:240]}:{os.getpid()}",  # Read late: servers fork.
            "ongoing": len(self._open) - waiting,
            "queued": waiting,
            "requests": self._arrivals,
            "late": None if self._times.max_wait is None else self._late,
        }
        await self._producer.send(self._about | load)

    def _stopping_at_shutdown(self, receive: Receive) -> Receive:
        async def receiving() -> Message:
            message = await receive()
            if message["type"] == "lifespan.shutdown" and self._reporter:
                self._reporter.cancel()
                await asyncio.wait([self._reporter])
                with suppress(Refused, Unreachable, TimeoutError):
                    async with asyncio.timeout(LAST_REPORT_S):
                        await self._report()  # Or its last load would count until it went stale.
                await self._producer.aclose()
            return message

        return receiving


def _is_work(scope: Message) -> bool:
    return scope["type"] == "http" and scope["path"].rstrip("/") not in PROBES
