"""Made-up traffic for trying the backtest without a trace, and made-up token counts for a trace that has none."""

import numpy as np

from setpoint.backtest.traces.trace import Floats, Requests, Trace

_MONDAY = 1_767_571_200
_DAY_S = 86_400
_SURGES_A_DAY = 4
_LENGTH_SPREAD = 0.8  # Of the logarithm: one length in a hundred is about five times the mean.


def generate(days: float = 2, mean_rps: float = 40) -> Trace:
    """A daily cycle that peaks in the afternoon, a slow wander, surges that build and fade, and random arrivals."""
    random, seconds = np.random.default_rng(0), np.arange(round(days * _DAY_S))
    cycle = 1 + 0.6 * np.cos(2 * np.pi * (seconds / _DAY_S - 15 / 24))
    knots = np.arange(0, len(seconds) + 1200, 1200)
    wander = np.interp(seconds, knots, random.lognormal(0, 0.1, len(knots)))
    surges = np.ones(len(seconds))
    for start in random.uniform(0, len(seconds), round(days * _SURGES_A_DAY)):
        height, rise_s, fall_s = random.uniform((0.3, 120, 600), (1.0, 900, 2400))
        surges += np.interp(seconds, (start, start + rise_s, start + rise_s + fall_s), (0, height, 0))
    arrivals = random.poisson(mean_rps * cycle * wander * surges).astype(float)
    return Trace("generated traffic", _MONDAY, arrivals, ["The traffic is made up: a daily cycle, with surges."])


def example(llm_servers: bool) -> Trace:
    """Each request to an LLM server is simulated, so their example is smaller."""
    return generate(days=4 / 24, mean_rps=12) if llm_servers else generate()


def draw_requests(arrivals: Floats, mean_prompt: float, mean_output: float) -> Requests:
    """Single requests, placed at random within their second, with log-normal lengths around these means."""
    random = np.random.default_rng(0)
    seconds = np.repeat(np.arange(len(arrivals)), arrivals.astype(np.int64))
    prompts, outputs = (
        np.maximum(1, np.rint(mean * random.lognormal(-(_LENGTH_SPREAD**2) / 2, _LENGTH_SPREAD, len(seconds))))
        for mean in (mean_prompt, mean_output)
    )
    return Requests(np.sort(seconds + random.random(len(seconds))), prompts.astype(np.int64), outputs.astype(np.int64))
