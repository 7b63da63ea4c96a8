"""The error for an optional library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from setpoint_schemas import Refused


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an adapter, so that a missing library is refused with the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("setpoint"):
            raise
        raise Refused(
            f"this needs the {extra} extra ({error.name} is missing); from a clone: pip install '.[{extra}]'"
        ) from None
