"""The conditions about a target that is not ready, which both kinds of control share."""

from statistics import median

from msgspec import Struct

from setpoint_schemas.conditions import Condition
from setpoint_schemas.errors import MAX_ERROR_CHARS, counted
from setpoint_schemas.status import Fact
from setpoint_schemas.times import format_duration

_STARTUPS_KEPT = 5
_SHORTFALLS_KEPT = 16
_OVERDUE_STARTUPS = 3
_MIN_OVERDUE_S = 30.0  # Actuators may report this seldom, so a shorter wait says nothing.


class Shortfall(Struct, array_like=True, gc=False):
    """A count that has been wanted, and has not been ready, since some time."""

    replicas: int
    since: float
    measures_startup: bool  # The target rose to this count, and no replica has had to wait for room.


class Readiness(Struct, omit_defaults=True):
    """Follows the ready replicas against the target, and learns how long a start-up usually takes.

    Each rise of the target is timed on its own, so a target that keeps growing is not overdue while replicas keep
    arriving.
    """

    target: int = 0
    shortfalls: list[Shortfall] = []  # Oldest and lowest first.
    startups_s: list[float] = []
    unschedulable_since: float | None = None
    unschedulable_message: str | None = None

    def update(self, target: int | None, fact: Fact, now: float) -> None:
        """Takes the present target, which is None in shadow mode, and the latest report."""
        if not fact.unschedulable:
            self.unschedulable_since = self.unschedulable_message = None
        elif self.unschedulable_since is None:
            self.unschedulable_since = now
        if target is None or fact.ready is None:
            self.shortfalls.clear()
            return
        if self.shortfalls:
            self._settle(target, fact.ready, waits_for_room=fact.unschedulable > 0, now=now)
        if target > (self.shortfalls[-1].replicas if self.shortfalls else fact.ready):
            del self.shortfalls[_SHORTFALLS_KEPT - 1 :]
            self.shortfalls.append(Shortfall(target, now, measures_startup=target > self.target))
        self.target = target

    def record_message(self, message: str | None) -> None:
        """Keeps the platform's latest words on why it has no room."""
        if message:
            self.unschedulable_message = message[:MAX_ERROR_CHARS]

    def conditions(self, fact: Fact, start_timeout: float, now: float) -> list[Condition]:
        found = []
        if self.unschedulable_since is not None:
            cause = f": {self.unschedulable_message.rstrip('.')}" if self.unschedulable_message else ""
            sentence = f"The platform has no room for {counted(fact.unschedulable, 'replica')}{cause}."
            found.append(Condition("WaitingForCapacity", self.unschedulable_since, sentence))
        if self.shortfalls and now >= (since := self.shortfalls[0].since) + self._overdue_s(start_timeout):
            usual = f", and a start usually takes {format_duration(median(self.startups_s))}" if self.startups_s else ""
            sentence = f"Only {fact.ready} of {self.target} replicas are ready after {format_duration(now - since)}"
            found.append(Condition("ReplicasNotReady", since, f"{sentence}{usual}."))
        return found

    def _overdue_s(self, start_timeout: float) -> float:
        if not self.startups_s:
            return start_timeout
        return min(start_timeout, max(_OVERDUE_STARTUPS * median(self.startups_s), _MIN_OVERDUE_S))

    def _settle(self, target: int, ready: int, waits_for_room: bool, now: float) -> None:
        """Ends the shortfalls that have been met, or that a lower target has cancelled."""
        remaining: list[Shortfall] = []
        for shortfall in self.shortfalls:
            if waits_for_room or target < shortfall.replicas:
                shortfall.replicas, shortfall.measures_startup = min(shortfall.replicas, target), False
            if shortfall.replicas > (remaining[-1].replicas if remaining else ready):
                remaining.append(shortfall)
            elif shortfall.measures_startup:
                self.startups_s = [*self.startups_s[1 - _STARTUPS_KEPT :], now - shortfall.since]
        self.shortfalls = remaining
