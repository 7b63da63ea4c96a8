"""Asking whichever broker answers first, when any of them will do."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from aiokafka.errors import KafkaConnectionError

B = TypeVar("B")
T = TypeVar("T")

HEDGE_AFTER_S = 0.3


async def first_answer(brokers: Sequence[B], ask: Callable[[B], Coroutine[Any, Any, T]]) -> tuple[B, T]:
    """Ask the first broker, and one more whenever those asked have failed or are slow. Raises the last failure."""
    unasked, asking = list(brokers), dict[asyncio.Task[T], B]()
    failure: BaseException = KafkaConnectionError("no broker is known")
    try:
        while unasked or asking:
            if unasked:
                broker = unasked.pop(0)
                asking[asyncio.create_task(ask(broker))] = broker
            wait_s = HEDGE_AFTER_S if unasked else None
            done, _ = await asyncio.wait(asking, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
            for task, error in [(task, task.exception()) for task in done]:
                broker = asking.pop(task)
                if error is None:
                    return broker, task.result()
                failure = error
        raise failure
    finally:
        for task in asking:
            task.cancel()
