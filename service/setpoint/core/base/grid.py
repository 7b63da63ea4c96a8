"""When routine work is next due."""

from math import ceil, inf

GRID_S = 0.25  # Owners that fall due close together share a tick.


def next_interval(due: float, interval_s: float, now: float) -> float:
    """It keeps its phase however late this turn came, so owners that were spread out stay so after an outage."""
    beats = (now - due) // interval_s + 1
    return on_grid(due + beats * interval_s)


def on_grid(time: float) -> float:
    return time if time == inf else ceil(time / GRID_S) * GRID_S
