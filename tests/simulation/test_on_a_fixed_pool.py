from collections import Counter

import pytest

from simulation.on_a_fixed_pool import simulate_seed
from support.budget_promises import MISTAKES

SEEDS = range(8)


def test_no_fault_overcommits_a_fixed_pool_and_its_division_converges():
    faults = sum((simulate_seed(seed).faults for seed in SEEDS), Counter())
    assert faults.keys() >= {"flush", "kill", "lost writes", "cut off", "torn send", "lost message"}


@pytest.mark.parametrize(("complaint", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_caught(monkeypatch, complaint, mistake):
    monkeypatch.setattr(*mistake)
    with pytest.raises(AssertionError, match=complaint):
        list(map(simulate_seed, SEEDS))
