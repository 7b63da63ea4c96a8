"""Passwords, tokens and keys, kept out of logs."""


class Secret:
    """Text that no repr, log or error shows. As a setting, it may also be read from the file named by `NAME_file`."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "<secret>"


def revealed(secret: Secret | None) -> str | None:
    return secret.reveal() if secret else None
