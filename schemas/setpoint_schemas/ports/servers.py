"""What any adapter reports about its server: an outage, or the result of a check."""

from typing import Literal

from msgspec import Struct


class Unreachable(Exception):
    """A server did not answer. `server` names it, with its address and without secrets, and starts the message."""

    def __init__(self, cause: str = "", *, server: str | None = None) -> None:
        super().__init__(f"{server}: {cause}" if server else cause)
        self.cause = cause
        self.server = server


class Finding(Struct, frozen=True, omit_defaults=True):
    """One result of checking how a server is set up."""

    subject: str
    level: Literal["ok", "warning", "error"]
    text: str
    remedy: str | None = None
