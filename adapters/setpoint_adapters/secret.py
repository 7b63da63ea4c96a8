"""Passwords, tokens and keys, kept out of logs."""

from collections.abc import Callable
from contextlib import suppress

from setpoint_schemas import Refused


class Secret:
    """Text that no repr, log or error shows. As a setting, it may also be read from the file named by `NAME_file`."""

    __slots__ = ("_reread", "_text")

    def __init__(self, text: str, reread: Callable[[], "Secret"] | None = None) -> None:
        self._text = text
        self._reread = reread

    def reveal(self) -> str:
        return self._text

    def latest(self) -> str:
        """The text that its file holds now, if that can be read. Kubernetes rotates a service account's token."""
        if self._reread:
            with suppress(Refused):
                self._text = self._reread().reveal()
        return self._text

    def __repr__(self) -> str:
        return "<secret>"


def revealed(secret: Secret | None) -> str | None:
    return secret.reveal() if secret else None
