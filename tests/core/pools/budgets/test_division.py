"""The arithmetic of a division, against a plain model of the rules."""

from random import Random

import pytest

from setpoint.core.pools.budgets.division import divide
from setpoint.core.pools.packing.resources import amounts
from setpoint_schemas.messages import Want
from support.budgets import fair_division

GPU = {"gpu": 1}

CASES = {
    "a pin comes before a minimum": (8, [Want(GPU, 6, pinned=True), Want(GPU, 4, 4, priority=9)], [6, 2]),
    "a pin that does not fit leaves nothing": (6, [Want({"gpu": 4}, 2, pinned=True), Want(GPU, 4, 1)], [1, 0]),
    "minimums that do not fit go by priority": (5, [Want(GPU, 4, 4), Want(GPU, 4, 4, priority=1)], [1, 4]),
    "a minimum counts toward a share": (8, [Want(GPU, 9, 3), Want(GPU, 9)], [4, 4]),
    "shares are of GPUs, not of replicas": (16, [Want({"gpu": 4}, 9), Want(GPU, 99)], [2, 8]),
    "fractions add up exactly": (1, [Want({"gpu": 0.1}, 99)], [10]),
    "what cannot fit blocks nobody": (4, [Want({"gpu": 8}, 1, 1, priority=1), Want(GPU, 9)], [0, 4]),
    "a million replicas": (10**6, [Want(GPU, 10**6, weight=3), Want(GPU, 10**6)], [750_000, 250_000]),
    "weights far apart": (10**6, [Want(GPU, 10**6, weight=1e18), Want(GPU, 10**6, weight=1e-6)], [999_999, 1]),
}


@pytest.mark.parametrize(("gpus", "wants", "expected"), CASES.values(), ids=CASES)
def test_a_division(gpus, wants, expected):
    counts = divide(amounts({"gpu": gpus}), dict(zip("ab", wants, strict=False)))
    assert [counts[name] for name in sorted(counts)] == expected


def test_any_division_is_that_of_the_plain_model():
    for seed in range(150):
        draw = Random(seed)  # Powers of two, so that shares which are equal are so in floating point too.
        capacity = {"gpu": draw.choice([4, 16, 128]), "cpu": draw.choice([32, 512])}
        wants = {
            f"app{index}": Want(
                {"gpu": draw.choice([0.25, 1, 1, 2, 8]), "cpu": draw.choice([1, 3, 16]), "disk": 9},
                replicas=draw.choice([0, 3, 10, 200]),
                minimum=draw.choice([0, 1, 4]),
                pinned=draw.random() < 0.05,
                priority=draw.choice([0, 0, 0, 1]),
                weight=draw.choice([1, 1, 0.5, 4]),
            )
            for index in draw.sample(range(9), draw.randint(1, 6))
        }
        pins = {name: want.replicas for name, want in wants.items() if want.pinned}
        assert divide(amounts(capacity), wants) | pins == fair_division(capacity, wants), f"seed {seed}"
