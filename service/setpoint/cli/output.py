"""Text for the terminal."""

import sys


def printable(text: str) -> str:
    """Returns one line, in which a user's text cannot move the cursor or change colours."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def complain(message: str) -> None:
    print(f"setpoint: {printable(message)}", file=sys.stderr)
