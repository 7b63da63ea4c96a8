"""What a prompt token, an output token and a cached token cost on a deployment's hardware.

A batching server works in steps, and each step gives every running request one token. A step takes a fixed time, plus
a time for each request in it, for the cache that it reads, and for each prompt token that it takes in. The mean step
is the mean time between tokens, so least squares finds the four costs from a server's own counters.
"""

from msgspec import Struct, field

from setpoint.core.policies.predictive.learning import HOUR_S, solve_nonnegative

_COSTS = 4
_MEMORY_S = HOUR_S
_LEAST_USABLE = 0.25  # Of a replica's time. Nearer to `max_tpot`, an error in the empty step would multiply the work.
_PRIOR_READINGS = 0.02  # The weight of the belief that the four costs are equal parts of a step.


class Traffic(Struct, frozen=True, gc=False, array_like=True):
    """What replicas do in a second. `cache_reads` is the share of a cache in use, times the steps that read it."""

    requests: float = 0.0
    prompt_tokens: float = 0.0
    output_tokens: float = 0.0
    cache_reads: float = 0.0


class TokenCosts(Struct, array_like=True):
    """`seconds` holds the fixed cost of a step, then the costs of an output token, a full cache and a prompt token."""

    seconds: list[float] = field(default_factory=lambda: [0.0] * _COSTS)
    products: list[list[float]] = field(default_factory=lambda: [[0.0] * _COSTS for _ in range(_COSTS)])
    sums: list[float] = field(default_factory=lambda: [0.0] * _COSTS)
    readings: float = 0.0

    @property
    def step_s(self) -> float:
        return self.seconds[0]

    def work(self, traffic: Traffic, slots: float | None, max_tpot: float | None) -> float:
        """The replicas that this traffic would fill, or would slow down until the mean token took `max_tpot`.

        Steps are shared, so their fixed cost counts only as far as a full cache or full slots keep a batch small.
        """
        step_s, output_s, cache_s, prompt_s = self.seconds
        steps = max(traffic.cache_reads, traffic.output_tokens / slots if slots else 0.0)
        tokens_s = output_s * traffic.output_tokens + prompt_s * traffic.prompt_tokens + cache_s * traffic.cache_reads
        # The time between tokens is the empty step over the share of time that the tokens leave free.
        usable = max(_LEAST_USABLE, 1 - step_s / max_tpot) if max_tpot and step_s < max_tpot else 1.0
        return max(tokens_s + step_s * steps, tokens_s / usable)

    def record(self, step_s: float, batch: float, cache: float, prompt_tokens: float, elapsed_s: float) -> None:
        """Takes the mean step of one replica. Each is divided by its length, so that an overload outweighs nothing."""
        parts = (1 / step_s, batch / step_s, cache / step_s, prompt_tokens / step_s)
        kept = _MEMORY_S / (_MEMORY_S + elapsed_s)
        self.products = [
            [cell * kept + part * other for cell, other in zip(row, parts, strict=True)]
            for row, part in zip(self.products, parts, strict=True)
        ]
        self.sums = [total * kept + part for total, part in zip(self.sums, parts, strict=True)]
        self.readings = self.readings * kept + 1

    def fit(self) -> None:
        """Steady traffic cannot tell the costs apart, so a weak prior decides what the readings leave open."""
        means = [total / self.readings for total in self.sums]
        products = [list(row) for row in self.products]
        for index, mean in enumerate(means):
            products[index][index] += _PRIOR_READINGS * mean * mean
        sums = [total + _PRIOR_READINGS * mean / _COSTS for total, mean in zip(self.sums, means, strict=True)]
        self.seconds = solve_nonnegative(products, sums)
