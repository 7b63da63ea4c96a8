"""One partition's commands, from being read to being done with."""

from collections.abc import Hashable
from dataclasses import dataclass

from setpoint_schemas.commands import (
    Command,
    ConfigUpdate,
    DeploymentCommand,
    InstanceDrain,
    InstanceTerminate,
    ReplicaStart,
    ReplicaStop,
    Scale,
)
from setpoint_schemas.ports import Record

_REMEMBER_S = 3600.0


@dataclass(eq=False)
class PendingCommand:
    """A command that has been read, and the state of the attempts to carry it out."""

    command: Command
    record: Record
    superseded: bool = False
    done: bool = False
    due: float = 0.0
    attempts: int = 0
    last_error: str | None = None


class Backlog:
    """Holds commands back until the partition has been read to its `end`, since a later one may supersede any."""

    def __init__(self, start: int, end: int) -> None:
        self._position = start
        self._end = end
        self._held: list[PendingCommand] = []
        self._released: list[PendingCommand] = []
        self._latest: dict[Hashable, PendingCommand] = {}

    @property
    def caught_up(self) -> bool:
        return self._position >= self._end

    def add(self, pending: PendingCommand) -> None:
        subject = _subject(pending.command)
        latest = self._latest.get(subject)
        if latest and latest.command.seq > pending.command.seq:
            pending.superseded = True
        else:
            if latest:
                latest.superseded = True
            self._latest[subject] = pending
        self._held.append(pending)

    def release(self, position: int, end: int | None) -> list[PendingCommand]:
        """Returns the commands that may run now. `position` is the next offset, and `end` the partition's, if known."""
        if self.caught_up and end is not None:
            self._end = end  # Only then, or a busy partition would never be caught up with.
        self._position = position
        stale = not self.caught_up
        ready = [pending for pending in self._held if pending.superseded] if stale else self._held
        self._held = [pending for pending in self._held if not pending.superseded] if stale else []
        self._released += ready
        return ready

    def committable(self) -> int:
        """Returns the offset before which every command is done."""
        self._released = [pending for pending in self._released if not pending.done]
        return min((pending.record.offset for pending in self._released + self._held), default=self._position)

    def forget(self, now: float) -> None:
        self._latest = {
            key: pending for key, pending in self._latest.items() if pending.command.expires + _REMEMBER_S > now
        }


def _subject(command: Command) -> Hashable:
    """Returns what a command acts on. Of two commands on one subject, only the later counts."""
    within = command.owner, command.deployment if isinstance(command, DeploymentCommand) else None
    match command:
        case Scale() | ConfigUpdate():
            return within, command.type
        case ReplicaStart() | ReplicaStop():
            return within, "replica", command.replica
        case InstanceDrain() | InstanceTerminate():
            return within, "instance", command.cloud_id
    return within, command.type, command.id
