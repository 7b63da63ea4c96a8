"""The arithmetic of time that the core shares: routine intervals, backoff, and sequence numbers."""

from math import ceil, inf
from zlib import crc32

GRID_S = 0.25  # Routine work is due on this grid, so that owners which fall due close together share a tick.
_MOST_DOUBLINGS = 32


def on_grid(time: float) -> float:
    return time if time == inf else ceil(time / GRID_S) * GRID_S


def next_interval(due: float, interval_s: float, now: float) -> float:
    """The first time after `now` in a series that began at `due`.

    The series keeps its phase however late the tick came, so owners that were spread out stay so after an outage.
    """
    return ceil((due + ((now - due) // interval_s + 1) * interval_s) / GRID_S) * GRID_S


def phase_s(name: str, interval_s: float) -> float:
    """How long after each multiple of the interval an owner's routine work is due."""
    return crc32(name.encode()) % ceil(interval_s / GRID_S) * GRID_S


def backoff_s(first_s: float, failures: int, most_s: float) -> float:
    """The wait after some failures in a row: `first_s` after one, doubling with each further one, up to `most_s`."""
    return min(first_s * 2.0 ** min(max(failures - 1, 0), _MOST_DOUBLINGS), most_s)


def seq_at(time: float) -> int:
    """The lowest sequence number that can be issued at `time`: the time in microseconds."""
    return int(time * 1e6)


def next_seq(last: int, now: float) -> int:
    """A hybrid clock. Its numbers follow the time, so they rise even when `last` was lost with the store."""
    return max(last + 1, seq_at(now))
