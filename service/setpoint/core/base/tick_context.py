"""What an owner and its parts may do during a tick: send commands and messages, and ask for the next tick."""

from math import inf
from typing import TypedDict, TypeVar

from msgspec import Struct

from setpoint.core.base.effects import Effects
from setpoint.core.base.policy_call import PolicyCall
from setpoint.core.base.timing import next_interval, next_seq, phase_s
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.codec import encode
from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event
from setpoint_schemas.values import Opaque

C = TypeVar("C", bound=Command)

COMMAND_LIFETIME_S = 600.0
MAX_COMMANDS_PER_TICK = 1000  # For one owner.
MAX_OWNER_BYTES = 512 * 1024  # What one owner sends at a tick. Every start carries its template.
GAP_S = 20.0  # An owner that is due, and gets no record for this long, has met a gap in the log.
_WATCH_S = GAP_S / 2  # A long wait is ticked this often, so that an outage during the wait is noticed as a gap.
_POOL_GRACE_S = 30.0
_ANSWER_GRACE_S = 30.0
_UNPHASED_S = 1.0  # Work that is due this often leaves no second to spread it over.


class OwnerClock(Struct):
    """An owner's last sequence number, when it last saw a gap in the log, and until when it recovers lost state."""

    seq: int = 0
    gap_at: float = -inf
    recovering_until: float = -inf
    heard_at: float = -inf  # The owner's last event that came while a tick was overdue.
    late_at: float = -inf  # The last tick that was `GAP_S` late, whether or not events came meanwhile.


class _Header(TypedDict):
    ts: float
    id: str
    seq: int
    expires: float
    reason: str


class DeploymentHeader(_Header):
    app: str
    deployment: str
    workload: Opaque


class PoolHeader(_Header):
    pool: str


class TickContext(Struct, gc=False):
    """One owner's view of a tick.

    `due` is the earliest time asked for by `requeue_at`. For a while after a gap in the log, a deployment or a pool
    is `in_grace_period`: answers may still be on their way, so nothing may shrink or time out.
    """

    now: float
    _owner: str
    _clock: OwnerClock
    _effects: Effects
    _last_command: int  # How many commands the tick may hold once this owner has decided, and how many bytes.
    _last_byte: int
    _phased: bool
    due: float = inf
    in_grace_period: bool = False

    @classmethod
    def begin(cls, now: float, owner: str, clock: OwnerClock, effects: Effects, phased: bool) -> "TickContext":
        last_command, last_byte = len(effects.commands) + MAX_COMMANDS_PER_TICK, effects.size + MAX_OWNER_BYTES
        return cls(now, owner, clock, effects, last_command, last_byte, phased)

    @property
    def gap_at(self) -> float:
        return self._clock.gap_at

    @property
    def recovering(self) -> bool:
        """Whether the owner's state was lost a short while ago, so that actuators may have more to report."""
        return self.now < self._clock.recovering_until

    @property
    def full(self) -> bool:
        """Whether the owner has sent enough for one tick. If so, `requeue_at(now)` and do the rest in the next."""
        return len(self._effects.commands) >= self._last_command or self._effects.size >= self._last_byte

    def for_deployment(self, name: str, workload: Opaque, grace_s: float) -> "DeploymentTick":
        now, clock = self.now, self._clock
        tick = DeploymentTick(now, self._owner, clock, self._effects, self._last_command, self._last_byte, self._phased)
        tick._deployment, tick._workload = name, workload
        if now < clock.gap_at + grace_s or now < clock.recovering_until:
            tick._note_outage(grace_s)
        return tick

    def for_pool(self) -> "PoolTick":
        tick = PoolTick(
            self.now, self._owner, self._clock, self._effects, self._last_command, self._last_byte, self._phased
        )
        tick._note_outage(_POOL_GRACE_S)
        return tick

    def next_interval(self, due: float, interval_s: float) -> float:
        """When routine work that was due at `due` is due again.

        The phase comes from the owner's name, so owners that began together do not decide together.
        """
        spread = self._phased and interval_s > _UNPHASED_S
        return next_interval(phase_s(self._owner, interval_s) if spread else due, interval_s, self.now)

    def next_seq(self) -> int:
        self._clock.seq = next_seq(self._clock.seq, self.now)
        return self._clock.seq

    def send_command(self, command: C) -> C:
        self._effects.commands.append(command)
        self._count_sent(command)
        return command

    def send_message(self, message: Event) -> None:
        """Sends a message to another owner. A message may be repeated or overtaken, so give it a `next_seq()`."""
        self._effects.messages.append(message)
        self._count_sent(message)

    def call_policy(self, call: PolicyCall) -> None:
        self._effects.calls.append(call)
        self._effects.sent.add(self._owner)

    def publish_spec(self, accepted: AcceptedSpec) -> None:
        self._effects.specs.append(accepted)
        self._count_sent(accepted)

    def requeue_at(self, time: float) -> None:
        """Asks for a tick no later than `time`. Each tick starts with no request, so a lasting wait must ask again."""
        if time < self.due:
            self.due = time

    def watch(self, deadline: float) -> None:
        """Asks for ticks until `deadline`, so that `timed_out` comes to be true on time."""
        if self.now < (deadline := max(deadline, self._clock.late_at + _ANSWER_GRACE_S)):
            self.requeue_at(min(deadline, self.now + _WATCH_S))

    def timed_out(self, deadline: float) -> bool:
        """Whether to give up waiting for an answer. Before a late tick, the command may have waited unsent."""
        return self.now >= max(deadline, self._clock.late_at + _ANSWER_GRACE_S) and not self.in_grace_period

    def _count_sent(self, record: Struct) -> None:
        self._effects.size += len(encode(record))
        self._effects.sent.add(self._owner)

    def _note_outage(self, grace_s: float) -> None:
        if self.now < (grace_ends_at := self.gap_at + grace_s):
            self.in_grace_period, self.due = True, grace_ends_at
        if self.recovering:
            self.requeue_at(self._clock.recovering_until)

    def _next_header(self, reason: str, lifetime_s: float) -> _Header:
        seq, now = self.next_seq(), self.now
        return {"ts": now, "id": f"{self._owner}-{seq:x}", "seq": seq, "expires": now + lifetime_s, "reason": reason}


class DeploymentTick(TickContext, gc=False):
    """One deployment's view of a tick, with a `due` of its own."""

    _deployment: str = ""
    _workload: Opaque = {}

    def next_header(self, reason: str, lifetime_s: float = COMMAND_LIFETIME_S) -> DeploymentHeader:
        """The fields that all of a deployment's commands have, as in `Scale(**tick.next_header("load"), ...)`."""
        header = self._next_header(reason, lifetime_s)
        return {**header, "app": self._owner, "deployment": self._deployment, "workload": self._workload}


class PoolTick(TickContext, gc=False):
    """A pool's view of a tick."""

    def next_header(self, reason: str, lifetime_s: float = COMMAND_LIFETIME_S) -> PoolHeader:
        """The fields that all of a pool's commands have."""
        return {**self._next_header(reason, lifetime_s), "pool": self._owner}
