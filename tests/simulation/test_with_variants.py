import pytest

from simulation.with_variants import simulate_seed
from support.variants import MISTAKES

SEED = 0


def test_no_fault_makes_a_variant_go_before_its_replacement_is_ready():
    assert (+simulate_seed(SEED).faults).keys() >= {"lost message", "restart", "flush", "replaced"}


def test_a_variant_that_goes_too_soon_is_caught(monkeypatch):
    monkeypatch.setattr(*MISTAKES["leaves too few ready"])
    with pytest.raises(AssertionError, match="leaves too few ready"):
        simulate_seed(SEED)
