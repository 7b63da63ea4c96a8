"""What a tick asks of the world. The core only lists these things; a worker or the local driver carries them out."""

from msgspec import Struct

from setpoint.core.base.policy_call import PolicyCall
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.commands import Command
from setpoint_schemas.events import Event


class Fault(Struct, frozen=True):
    """A bug in Setpoint, met while deciding for one owner."""

    owner: str
    error: Exception


class Effects(Struct):
    """The results of one tick, over all the owners that were due."""

    commands: list[Command] = []
    messages: list[Event] = []
    specs: list[AcceptedSpec] = []
    calls: list[PolicyCall] = []
    faults: list[Fault] = []
    decided: list[str] = []
    sent: set[str] = set()  # The owners behind the first four lists, whose state must be stored before those go out.
    size: int = 0  # Of the first three lists, in bytes of JSON.
