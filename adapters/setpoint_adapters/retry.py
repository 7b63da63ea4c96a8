"""Trying again until a server answers."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import TypeVar

import structlog
from opentelemetry import metrics

from setpoint_schemas.ports import Clock, Unreachable

T = TypeVar("T")

FIRST_DELAY_S = 0.1
MAX_DELAY_S = 2.0
REMIND_S = 30.0

logger = structlog.get_logger()
_retries = metrics.get_meter("setpoint").create_counter("setpoint.retries", "{call}", "Calls to a server that failed.")


@dataclass
class _Outage:
    """One server's outage. The calls that wait for the server share it, so that it is logged once."""

    calls: int = 0
    logged_at: float = -inf


_outages: dict[str, _Outage] = {}


async def retry_forever(
    call: Callable[[], Awaitable[T]],
    clock: Clock,
    report: Callable[[str | None], None] = lambda failure: None,
    errors: tuple[type[Exception], ...] = (Unreachable,),
) -> T:
    """Repeat `call`, with a growing delay, until it raises none of `errors`.

    `report` is given each failure's message, and None when a call that had failed is over.
    """
    try:
        return await call()
    except errors as error:
        failure = str(error)
        server = error.server if isinstance(error, Unreachable) else None
    delay_s = FIRST_DELAY_S
    with _waiting_for(server or failure) as outage:
        try:
            while True:
                _retries.add(1)
                report(failure)
                if clock.monotonic() >= outage.logged_at + REMIND_S:
                    outage.logged_at = clock.monotonic()
                    logger.warning("retrying", error=failure)
                await clock.sleep(delay_s)
                try:
                    return await call()
                except errors as error:
                    failure, delay_s = str(error), min(2 * delay_s, MAX_DELAY_S)
        finally:
            report(None)


@contextmanager
def _waiting_for(server: str) -> Iterator[_Outage]:
    outage = _outages.setdefault(server, _Outage())
    outage.calls += 1
    try:
        yield outage
    finally:
        outage.calls -= 1
        if not outage.calls:
            del _outages[server]
    if not outage.calls:
        logger.info("the retry succeeded")
