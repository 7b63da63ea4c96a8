"""What a part of an owner may do during a tick: send commands, tell other owners, and ask to be woken."""

from math import inf
from typing import Any, TypeVar

from msgspec import Struct

from setpoint.core.policies.context import PolicyCall
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event

C = TypeVar("C", bound=Command)

COMMAND_LIFETIME_S = 600.0
MAX_COMMANDS_PER_TICK = 1000
WATCH_S = 10.0  # Under the lateness that marks a gap, so that an outage during a long wait is noticed.


class Fault(Struct, frozen=True):
    """A bug, met while deciding for one owner."""

    owner: str
    error: Exception


class Effects(Struct):
    """All that one tick asks of the world."""

    commands: list[Command] = []
    messages: list[Event] = []
    specs: list[AcceptedSpec] = []
    calls: list[PolicyCall] = []
    faults: list[Fault] = []
    decided: list[str] = []
    sent: set[str] = set()  # The owners behind the first four lists: their state must be stored before those go out.


class OwnerClock(Struct):
    """An owner's own sense of time."""

    seq: int = 0
    gap_at: float = -inf
    recovering_until: float = -inf


class TickContext(Struct):
    now: float
    _owner: str
    _pace: OwnerClock
    _effects: Effects
    _commands_before: int
    _address: dict[str, Any] = {}
    due: float = inf
    in_grace_period: bool = False

    @property
    def gap_at(self) -> float:
        return self._pace.gap_at

    @property
    def recovering(self) -> bool:
        return self.now < self._pace.recovering_until

    def scoped_to(self, address: dict[str, Any], caution_s: float) -> "TickContext":
        """A turn for one deployment or pool, with a `due` of its own. Its commands carry `address`.

        For `caution_s` after a gap in the log, answers may still be on their way, so nothing may
        shrink or time out. It is `recovering` for a while after the state was lost.
        """
        now, pace = self.now, self._pace
        tick = TickContext(now, self._owner, pace, self._effects, self._commands_before, address)
        if now < pace.gap_at + caution_s:
            tick.in_grace_period, tick.due = True, pace.gap_at + caution_s
        if now < pace.recovering_until:
            tick.requeue_at(pace.recovering_until)
        return tick

    @property
    def full(self) -> bool:
        """Enough has been sent for one tick: `wake_at(now)`, and do the rest in the next."""
        return len(self._effects.commands) >= self._commands_before + MAX_COMMANDS_PER_TICK

    def next_seq(self) -> int:
        """A hybrid clock: it rises even when the last value was lost with Redis."""
        self._pace.seq = max(self._pace.seq + 1, int(self.now * 1e6))
        return self._pace.seq

    def command(self, kind: type[C], reason: str, lifetime_s: float = COMMAND_LIFETIME_S, **fields: Any) -> C:
        seq, expires = self.next_seq(), self.now + lifetime_s
        identity = f"{self._owner}-{seq:x}"
        command = kind(ts=self.now, id=identity, seq=seq, expires=expires, reason=reason, **self._address, **fields)
        self._effects.commands.append(command)
        self._effects.sent.add(self._owner)
        return command

    def send_message(self, message: Event) -> None:
        """Send a message to another owner. It may be repeated or overtaken, so give it a `next_seq()`."""
        self._effects.messages.append(message)
        self._effects.sent.add(self._owner)

    def call_policy(self, call: PolicyCall) -> None:
        self._effects.calls.append(call)
        self._effects.sent.add(self._owner)

    def publish_spec(self, accepted: AcceptedSpec) -> None:
        self._effects.specs.append(accepted)
        self._effects.sent.add(self._owner)

    def requeue_at(self, time: float) -> None:
        """Ask for the next turn. Each turn starts with no wish, so a wait that goes on must be stated again."""
        if time < self.due:
            self.due = time

    def timed_out(self, deadline: float) -> bool:
        """Whether to give up waiting for an answer. If not, another turn is asked for."""
        if self.now < deadline:
            self.requeue_at(min(deadline, self.now + WATCH_S))
            return False
        return not self.in_grace_period
