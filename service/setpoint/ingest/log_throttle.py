"""Throttled logging, for failures that repeat."""

import structlog

REMIND_S = 300.0

logger = structlog.get_logger()


class ThrottledLog:
    """Logs a failure when it starts, now and then while it lasts, and when it ends."""

    def __init__(self, what: str, **about: str) -> None:
        self._what = what
        self._about = about
        self._logged_at: float | None = None

    def report(self, error: object, now: float) -> None:
        if self._logged_at is None or now - self._logged_at >= REMIND_S:
            self._logged_at = now
            logger.warning(self._what, error=str(error), **self._about)

    def update(self, error: str | None, now: float) -> None:
        if error:
            self.report(error, now)
        else:
            self.clear()

    def clear(self) -> None:
        if self._logged_at is not None:
            self._logged_at = None
            logger.info("recovered", was=self._what, **self._about)
