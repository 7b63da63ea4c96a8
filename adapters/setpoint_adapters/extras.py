"""Cloud libraries are optional."""

from collections.abc import Iterator
from contextlib import contextmanager

from setpoint_schemas import Refused


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around the import of an adapter."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("setpoint"):
            raise
        raise Refused(
            f"this needs the {extra} extra ({error.name} is missing); from a clone: pip install '.[{extra}]'"
        ) from None
