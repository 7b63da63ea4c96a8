"""Trying again until a server answers."""

from collections.abc import Awaitable, Callable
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


async def persist(
    call: Callable[[], Awaitable[T]],
    clock: Clock,
    report: Callable[[str | None], None] = lambda trouble: None,
    errors: tuple[type[Exception], ...] = (Unreachable,),
) -> T:
    """`report` hears of each failure, and None once a call that had failed is over."""
    delay_s, logged_at = FIRST_DELAY_S, -inf
    try:
        while True:
            try:
                result = await call()
            except errors as error:
                _retries.add(1)
                report(str(error))
                if clock.monotonic() >= logged_at + REMIND_S:
                    logged_at = clock.monotonic()
                    logger.warning("retrying", error=str(error))
            else:
                if logged_at > -inf:
                    logger.info("the retry succeeded")
                return result
            await clock.sleep(delay_s)
            delay_s = min(2 * delay_s, MAX_DELAY_S)
    finally:
        if logged_at > -inf:
            report(None)
