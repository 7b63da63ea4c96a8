"""Settings that are written as a count or as a share, such as "25%"."""

from collections.abc import Callable
from fractions import Fraction


def resolve_count_or_percent(written: int | str, whole: int, rounded: Callable[[Fraction], int]) -> int:
    """The count itself, or the share of `whole`."""
    return written if isinstance(written, int) else rounded(Fraction(written.removesuffix("%")) * whole / 100)
