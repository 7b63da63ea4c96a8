"""Which of a partition's rejections are written to the rejected topic."""

from math import inf

import structlog
from msgspec.structs import replace

from setpoint_schemas.rejected import Rejected

BURST, PER_SECOND = 200, 20
REQUEST_BURST = 2000  # An operator waits for the answer to each request, and may apply a whole folder at once.
BYTES_PER_TOKEN = 4096
MAX_OMITTED = 10_000
LOG_INTERVAL_S = 10.0

logger = structlog.get_logger()


class _TokenBucket:
    def __init__(self, size: int) -> None:
        self._size, self._tokens, self._filled_at = size, float(size), -inf

    def take(self, tokens: float, now: float) -> bool:
        self._tokens = min(self._size, self._tokens + max(now - self._filled_at, 0) * PER_SECOND)
        self._filled_at = now
        if enough := self._tokens >= tokens:
            self._tokens -= tokens
        return enough


class RejectionLimiter:
    """Limits rejections by the log's clock. Operators' requests have a limit of their own, which no flood uses up."""

    def __init__(self) -> None:
        self._requests, self._others = _TokenBucket(REQUEST_BURST), _TokenBucket(BURST)
        self._omitted: list[int] = []
        self._last_omitted: Rejected | None = None
        self._next_log_at = -inf

    def admit(self, rejected: Rejected, *, is_request: bool) -> bool:
        """Returns whether a rejection is to be written."""
        if rejected.ts >= self._next_log_at:
            self._next_log_at = rejected.ts + LOG_INTERVAL_S
            where = {"partition": rejected.partition, "offset": rejected.offset, "owner": rejected.owner}
            logger.warning("rejected an event", error=rejected.error, **where)
        bucket = self._requests if is_request else self._others
        if bucket.take(max(1, len(rejected.original) / BYTES_PER_TOKEN), rejected.ts):
            return True
        if self._last_omitted and len(self._omitted) < MAX_OMITTED:
            self._omitted.append(self._last_omitted.offset)
        self._last_omitted = rejected
        return False

    def summarize(self) -> Rejected | None:
        """Returns one record for all that were left out since the last call, so that a recording can skip them too."""
        last, omitted = self._last_omitted, self._omitted
        self._last_omitted, self._omitted = None, []
        return last and replace(last, original=last.original[:BYTES_PER_TOKEN], omitted=omitted)
