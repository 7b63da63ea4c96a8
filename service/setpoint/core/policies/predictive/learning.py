"""Two ways to learn from a stream, in constant memory."""

from operator import mul
from typing import Self

from msgspec import Struct

HOUR_S = 3600.0
DAY_S = 86_400.0
WEEK_S = 7 * DAY_S

# The variance of a weight about which nothing is known: ten samples must agree before it moves halfway.
_FIRST_VARIANCE = 0.1


def ewma(mean: float, sample: float, elapsed_s: float, memory_s: float) -> float:
    """A moving average. With `memory_s` as the time covered so far, it is the plain mean."""
    return mean + (sample - mean) * elapsed_s / (elapsed_s + memory_s)


class RecursiveLeastSquares(Struct, array_like=True):
    """Recursive least squares that forgets, so that it follows traffic whose habits change."""

    weights: list[float]
    covariance: list[list[float]]

    @classmethod
    def starting_from(cls, *weights: float) -> Self:
        places = range(len(weights))
        return cls(list(weights), [[_FIRST_VARIANCE * (row == column) for column in places] for row in places])

    def predict(self, inputs: list[float]) -> float:
        total: float = sum(map(mul, self.weights, inputs))
        return total

    def learn(self, inputs: list[float], outcome: float, noise: float, elapsed_s: float) -> None:
        """`noise` is the variance that no weights could explain. It must be above zero."""
        gains = [sum(map(mul, row, inputs)) for row in self.covariance]
        variance = noise + abs(sum(map(mul, gains, inputs)))
        step = (outcome - self.predict(inputs)) / variance
        self.weights = [weight + gain * step for weight, gain in zip(self.weights, gains, strict=True)]
        # Steady traffic teaches nothing, and doubt would grow without end.
        largest_variance = max(row[index] for index, row in enumerate(self.covariance))
        growth = 1 + elapsed_s / DAY_S if largest_variance < _FIRST_VARIANCE else 1.0
        self.covariance = [
            [(cell - gain * other / variance) * growth for cell, other in zip(row, gains, strict=True)]
            for row, gain in zip(self.covariance, gains, strict=True)
        ]


def solve_nonnegative(matrix: list[list[float]], values: list[float]) -> list[float]:
    """Solves the normal equations of least squares, leaving out any unknown that would be negative or has no data."""
    solution = [0.0] * len(values)
    used = [index for index in range(len(values)) if matrix[index][index] > 0]
    while used:
        rows = [[*(matrix[row][column] for column in used), values[row]] for row in used]
        for place in range(len(used)):
            pivot = [cell / rows[place][place] for cell in rows[place]]
            rows = [[cell - row[place] * each for cell, each in zip(row, pivot, strict=True)] for row in rows]
            rows[place] = pivot
        found = {index: row[-1] for index, row in zip(used, rows, strict=True)}
        if min(found.values()) >= 0:
            return [found.get(index, 0.0) for index in range(len(values))]
        used.remove(min(used, key=lambda index: found[index] * values[index]))
    return solution
