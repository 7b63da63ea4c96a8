"""How long a replica takes from being ordered to being ready."""

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.policies.predictive.learning import HOUR_S

_FIRST_GUESS_S = 60.0
_REMEMBERED = 5  # Orders.
_OVERDUE = 3  # Times the usual. A start this slow is more likely a shortage than a habit.


class Startup(Struct, array_like=True, rename=stored_names.STARTUP):
    """Times one order at a time, until half of its replicas are ready, so that one stuck replica spoils nothing."""

    learned_s: float = 0.0
    scale_ups: int = 0
    target: int | None = None
    ready: int = 0
    requested_at: float | None = None
    above: int = 0
    up_to: int = 0
    supplied_at: float = 0.0

    def seconds(self, guess_s: float | None) -> float:
        return self.learned_s if self.scale_ups else _FIRST_GUESS_S if guess_s is None else guess_s

    def observe(self, target: int, ready: int, before: float, now: float) -> None:
        """A target that has risen since the last call was ordered at the time of that call, `before`."""
        if self.target is None or ready >= target or ready > self.ready:
            self.supplied_at = now
        if self.requested_at is not None:
            self._follow(target, ready, now - self.requested_at)
        elif self.target is not None and max(self.target, ready) < target:
            self.requested_at, self.above, self.up_to = before, max(self.target, ready), target
        self.target, self.ready = target, ready

    def overdue(self, guess_s: float | None, now: float) -> bool:
        """The platform is not delivering what was ordered."""
        return now - self.supplied_at > _OVERDUE * self.seconds(guess_s)

    def reset_windows(self) -> None:
        self.target = self.requested_at = None

    def _follow(self, target: int, ready: int, waited_s: float) -> None:
        self.up_to = min(self.up_to, target)
        if self.up_to <= self.above:
            self.requested_at = None
        elif 2 * ready >= self.above + self.up_to:
            longest_s = _OVERDUE * self.learned_s if self.scale_ups else HOUR_S
            self.scale_ups = min(_REMEMBERED, self.scale_ups + 1)
            self.learned_s += (min(waited_s, longest_s) - self.learned_s) / self.scale_ups
            self.requested_at = None
