"""Made-up traffic, for trying the backtest without a trace."""

import numpy as np

from setpoint.backtest.traces.trace import Trace

_MONDAY = 1_767_571_200
_DAY_S = 86_400
_MEAN_RPS = 40
_SURGES_A_DAY = 4


def generate(days: float = 2) -> Trace:
    """A daily cycle that peaks in the afternoon, a slow wander, surges that build and fade, and random arrivals."""
    random, seconds = np.random.default_rng(0), np.arange(round(days * _DAY_S))
    cycle = 1 + 0.6 * np.cos(2 * np.pi * (seconds / _DAY_S - 15 / 24))
    knots = np.arange(0, len(seconds) + 1200, 1200)
    wander = np.interp(seconds, knots, random.lognormal(0, 0.1, len(knots)))
    surges = np.ones(len(seconds))
    for start in random.uniform(0, len(seconds), round(days * _SURGES_A_DAY)):
        height, rise_s, fall_s = random.uniform((0.3, 120, 600), (1.0, 900, 2400))
        surges += np.interp(seconds, (start, start + rise_s, start + rise_s + fall_s), (0, height, 0))
    arrivals = random.poisson(_MEAN_RPS * cycle * wander * surges).astype(float)
    return Trace("generated traffic", _MONDAY, arrivals, ["The traffic is made up: a daily cycle, with surges."])
