"""Requests that miss a limit although nothing queues, where no source counts tokens."""

from math import inf

from msgspec import Struct

from setpoint.core.policies.predictive.learning import HOUR_S, WEEK_S

_SPELL_S = 60.0
_STEP = 1.5
_TRIAL = 4  # Times the replicas. If so many cure nothing, the cause is elsewhere.
_CURED = 0.75  # The share that misses must fall to this part of what it was.


class Slowdown(Struct, array_like=True):
    """A batching server takes every request at once and slows down. A stalled dependency looks the same.

    Only a trial tells them apart, so each spell of misses lowers `limit_rps` by a step. A limit that helped fades, the
    more slowly the more often it was needed. One that did not help is dropped, and the misses are `futile` to buy for.
    """

    limit_rps: float = inf
    memory_s: float = HOUR_S
    missing_s: float = 0.0
    clear_s: float = 0.0
    share: float = 0.0  # Of the requests, in this spell.
    trial_rps: float = 0.0
    trial_share: float = 0.0
    futile: bool = False

    def observe(self, replica_rps: float, share: float, elapsed_s: float) -> None:
        """Takes a reading with all replicas ready and no queue, in which a `share` that is too large missed."""
        self.missing_s, self.clear_s = self.missing_s + elapsed_s, 0.0
        self.share += (share - self.share) * elapsed_s / self.missing_s
        if self.missing_s < _SPELL_S or self.futile:
            return
        self.missing_s = 0.0
        if not self.trial_rps or self.share < _CURED * self.trial_share:
            self.trial_rps, self.trial_share = replica_rps, self.share
        if replica_rps * _TRIAL <= self.trial_rps:
            self.limit_rps, self.futile = inf, True
        else:
            self.limit_rps = min(self.limit_rps, replica_rps / _STEP)

    def relax(self, elapsed_s: float) -> None:
        """Takes a reading in which the level was kept."""
        self.missing_s, self.clear_s = 0.0, self.clear_s + elapsed_s
        self.limit_rps *= 1 + elapsed_s / self.memory_s
        if self.trial_rps and self.clear_s >= _SPELL_S:
            self.trial_rps, self.futile, self.memory_s = 0.0, False, min(WEEK_S, 2 * self.memory_s)
