"""When a pool forgets a deployment's request for room, be that a demand or a page of claims."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Protocol, TypeVar

WITHDRAWN_S = 3600.0  # A withdrawn request is kept this long, so that a message which it overtook cannot revive it.
ABANDONED_S = 86_400.0  # A deployment repeats its requests every minute. After this long, its withdrawal was lost.


class _Received(Protocol):
    received_at: float


R = TypeVar("R", bound=_Received)


def withdraw_abandoned(requests: Iterable[R], withdraw: Callable[[R], None], gap_at: float, now: float) -> float:
    """Withdraws the requests that have not been repeated, and returns when the next may be abandoned.

    Silence counts only from `gap_at`, the last gap in the log, since nothing could be heard before that.
    """
    next_at = inf
    for request in requests:
        if now < (abandoned_at := max(request.received_at, gap_at) + ABANDONED_S):
            next_at = min(next_at, abandoned_at)
        else:
            withdraw(request)
    return next_at


def may_forget(withdrawn: _Received, now: float) -> bool:
    return now >= withdrawn.received_at + WITHDRAWN_S
