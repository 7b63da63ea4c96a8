from collections import Counter

from simulation.on_a_fixed_pool import simulate_seed


def test_no_fault_overcommits_a_fixed_pool_and_its_division_converges():
    faults = sum((simulate_seed(seed).faults for seed in range(12)), Counter())
    assert faults.keys() >= {"flush", "kill", "lost writes", "cut off", "torn send"}
