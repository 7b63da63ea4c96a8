"""Numbers as an operator reads them. None is unknown, and a small amount is never shown as zero."""

from math import floor, log10

UNKNOWN = "-"


def figure(value: float | None) -> str:
    return UNKNOWN if value is None else _rounded(value).rstrip("0").rstrip(".")


def money(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    whole, _, fraction = figure(value).partition(".")
    return f"{whole}.{fraction:0<2}"


def percent(share: float) -> str:
    """Rounds down, so that a share with any miss in it is never shown as 100%."""
    return f"{figure(floor(round(10_000 * share, 6)) / 100)}%"


def amounts(resources: dict[str, float]) -> str:
    return ", ".join(f"{amount:,.10g} {name}" for name, amount in resources.items())


def _rounded(value: float) -> str:
    """Two decimals, or two significant digits where that is more, up to six decimals."""
    decimals = min(max(2, 1 - floor(log10(abs(value)))), 6) if value else 2
    return f"{value:,.{decimals}f}"
