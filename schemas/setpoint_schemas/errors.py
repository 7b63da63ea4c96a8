"""The error for bad input, and the pieces from which its messages are made."""

import reprlib

MAX_ERROR_CHARS = 500  # How much of an actuator's or a custom policy's error the status repeats.


class Refused(ValueError):
    """Input that Setpoint will not take. The message names the cause, and nothing has changed."""


def join(path: str, key: object) -> str:
    """The path of a key within `path`, for a message."""
    step = str(key)[:64].encode(errors="backslashreplace").decode()
    return f"{path}.{step}" if path else step


def refusal(path: str, cause: str) -> Refused:
    """The error for the field at `path`."""
    return Refused(f"{path}: {cause}" if path else cause)


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    return (
        {None: "null", True: "true", False: "false"}[value] if isinstance(value, bool | None) else reprlib.repr(value)
    )


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 topic` or `2 topics`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
