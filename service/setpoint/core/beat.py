"""When routine work is next due."""

from math import ceil

GRID_S = 0.25  # Owners that fall due close together share a tick.


def next_beat(due: float, interval_s: float, now: float) -> float:
    """It keeps its phase however late this turn came, so owners that were spread out stay so after an outage."""
    beats = (now - due) // interval_s + 1
    return ceil((due + beats * interval_s) / GRID_S) * GRID_S
