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
    command: Command
    record: Record
    superseded: bool = False
    done: bool = False
    due: float = 0.0
    attempts: int = 0
    last_error: str | None = None


class Backlog:
    """It holds orders back until the partition has been read to its `end`, since any may be overruled further on."""

    def __init__(self, start: int, end: int) -> None:
        self._position = start
        self._end = end
        self._held: list[PendingCommand] = []
        self._released: list[PendingCommand] = []
        self._latest: dict[Hashable, PendingCommand] = {}

    @property
    def caught_up(self) -> bool:
        return self._position >= self._end

    def add(self, order: PendingCommand) -> None:
        subject = _subject(order.command)
        latest = self._latest.get(subject)
        if latest and latest.command.seq > order.command.seq:
            order.superseded = True
        else:
            if latest:
                latest.superseded = True
            self._latest[subject] = order
        self._held.append(order)

    def release(self, position: int, end: int | None) -> list[PendingCommand]:
        """Call it after each read, with the next offset and the partition's end, if that is known."""
        if self.caught_up and end is not None:
            self._end = end  # Only then, or a busy partition would never be caught up with.
        self._position = position
        stale = not self.caught_up
        ready = [order for order in self._held if order.superseded] if stale else self._held
        self._held = [order for order in self._held if not order.superseded] if stale else []
        self._released += ready
        return ready

    def committable(self) -> int:
        """The offset before which every order is done."""
        self._released = [order for order in self._released if not order.done]
        return min((order.record.offset for order in self._released + self._held), default=self._position)

    def forget(self, now: float) -> None:
        self._latest = {key: order for key, order in self._latest.items() if order.command.expires + _REMEMBER_S > now}


def _subject(command: Command) -> Hashable:
    """Of two commands on one subject, only the later counts."""
    within = command.owner, command.deployment if isinstance(command, DeploymentCommand) else None
    match command:
        case Scale() | ConfigUpdate():
            return within, command.type
        case ReplicaStart() | ReplicaStop():
            return within, "replica", command.replica
        case InstanceDrain() | InstanceTerminate():
            return within, "instance", command.cloud_id
    return within, command.type, command.id
