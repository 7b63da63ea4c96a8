"""What a series of times, or of times and values, says about the traffic."""

import numpy as np

from setpoint.backtest.traces.trace import Floats, Kind, Traffic
from setpoint.core.metrics.counters import advance_counter
from setpoint_schemas import Refused
from setpoint_schemas.errors import counted
from setpoint_schemas.times import format_duration

_MIN_VALUES = 5  # So few values show no pattern.
_MIN_SHARE = 0.8
_JITTER = 0.1  # Of a bin's width.


def from_requests(times: Floats) -> Traffic:
    moments, repeats = np.unique(times, return_counts=True)
    notes = ["Each row is one request."]
    # A spreadsheet drops the seconds, and a minute's requests did not all come in its first.
    precision_s = 60 if len(moments) > 1 and not (moments % 60).any() else 0
    if precision_s:
        notes.append("The times are whole minutes, so requests are placed at random within their minute.")
    return Traffic(moments, moments + precision_s, repeats.astype(float), notes)


def from_bins(times: Floats, values: Floats, kind: Kind) -> Traffic:
    """The traffic in bins. Each value covers the time until the next, and NaN is a missing value."""
    starts, bin_of = np.unique(times, return_inverse=True)
    if len(starts) < 2:
        raise Refused("it has only one time, so the length of a bin is unknown")
    gaps = np.diff(starts)
    width = _typical(gaps)
    lengths = np.append(np.where(gaps < 1.5 * width, gaps, width), width)
    totals = np.bincount(bin_of, np.nan_to_num(values)).astype(float)
    meaning = "a rate a second, over" if kind == "rate" else "the number of requests in"
    notes = [f"Each value is {meaning} a bin of {format_duration(width)}. Requests are placed at random within it."]
    if len(starts) < len(times):
        notes.append("Values with the same time are added together.")
    unmeasured = len(starts) - len(np.unique(bin_of[~np.isnan(values)]))
    if missing := unmeasured + round((gaps - lengths[:-1]).sum() / width):
        notes.append(f"No value is given for {counted(missing, 'bin')}, taken as no traffic.")
    return Traffic(starts, starts + lengths, totals * lengths if kind == "rate" else totals, notes)


def from_counter(times: Floats, values: Floats) -> Traffic:
    """The traffic in one counter, whose resets are treated as the engine treats them."""
    order = np.lexsort((values, times))
    order = order[~np.isnan(values[order])]
    times, values, risen = times[order], values[order], []
    counter = None
    for time, value in zip(times.tolist(), values.tolist(), strict=True):
        counter = advance_counter(counter, value, time, time)
        risen.append(counter.rise)
    notes = ["The values are a counter of requests, which are placed at random between its readings."]
    return Traffic(times[:-1], times[1:], np.diff(risen), notes)


def looks_like_counter(times: Floats, values: Floats) -> bool:
    steps = np.diff(values[np.argsort(times, kind="stable")])
    steps = steps[~np.isnan(steps)]
    return bool((steps > 0).sum() >= max(_MIN_VALUES, 20 * (steps < 0).sum()))


def looks_like_bins(times: Floats) -> bool:
    """Whether the times are evenly spaced, with as many rows at each. Single requests never are."""
    moments, repeats = np.unique(times, return_counts=True)
    if len(moments) < _MIN_VALUES:
        return False
    gaps = np.diff(moments)
    even = np.abs(gaps / _typical(gaps) - 1) < _JITTER
    return bool(even.mean() >= _MIN_SHARE and (repeats == _typical(repeats.astype(float))).mean() >= _MIN_SHARE)


def on_a_grid(times: Floats) -> bool:
    """Whether the times could be those of bins, of which some may be left out."""
    gaps = np.diff(np.unique(times))
    if len(gaps) < _MIN_VALUES:
        return True
    widths = gaps / _typical(gaps)
    return bool((np.abs(widths - np.maximum(np.rint(widths), 1)) < _JITTER).mean() >= _MIN_SHARE)


def _typical(values: Floats) -> float:
    """The typical gap or count. This is the lower quartile, since bins that are left out only ever widen a gap."""
    return float(np.quantile(values, 0.25, method="nearest"))
