"""How many requests one replica holds at once, and so how many replicas the requests in service need."""

from math import ceil, sqrt

from msgspec import Struct

_SETTLE_S = 60.0  # After the count falls, a gateway's requests may still be on replicas that are leaving.
_SAME = 0.98
_SIGHTINGS = 3  # A queue can meet the highest concurrency by chance, but not this often.
_MEAN_S = 30.0
_TRIAL_S = 120.0


class Concurrency(Struct, gc=False, array_like=True):
    """What has been seen of the requests that one replica can hold.

    `most` is the most requests that one replica has had in service. It is full there if others then queue.
    """

    most: float = 0.0
    seen_full: int = 0
    mean_ongoing: float = 0.0
    ready: int = 0
    steady_s: float = 0.0  # The time since the count fell.
    calm_s: float = 0.0  # The time since the count fell or a request queued, whichever came later.

    @property
    def slots(self) -> float | None:
        """The requests that a full replica holds, or None if none has been seen full."""
        return self.most if self.seen_full >= _SIGHTINGS else None

    def observe(
        self, ongoing: float, queued: float, busiest: tuple[float, float] | None, ready: int, elapsed_s: float
    ) -> int:
        """Returns the replicas that `ongoing` needs. `busiest` has one replica's own ongoing and queued, if known."""
        fell = ready < self.ready * _SAME
        self.steady_s, self.ready = (0.0, ready) if fell else (self.steady_s + elapsed_s, max(ready, self.ready))
        self.calm_s = 0.0 if queued >= 1 else min(self.steady_s, self.calm_s + elapsed_s)
        self.mean_ongoing += (ongoing - self.mean_ongoing) * elapsed_s / (elapsed_s + _MEAN_S)
        if not (ongoing and ready):
            return 0
        held, waiting = busiest or (ongoing / ready, queued)
        if busiest or self.steady_s >= _SETTLE_S:
            if held * _SAME > self.most:
                self.most, self.seen_full = held, 0
            elif held >= self.most * _SAME and waiting >= 1:
                self.seen_full = min(_SIGHTINGS, self.seen_full + 1)
        if busiest:  # Replicas may leave abandoned requests out of their counters, so allow here for chance arrivals.
            ongoing = max(ongoing, self.mean_ongoing + 2 * sqrt(self.mean_ongoing))
        needed = ceil(ongoing * _SAME / max(1.0, self.most, held))
        if self.seen_full or self.calm_s < _TRIAL_S:
            return needed
        # Whether a replica can hold more than any has held shows only by trying, with a quarter fewer at a time.
        return min(needed, ready - max(1, ready // 4))
