"""The safe load, taught by readings of 10 s that each hold 200 requests. The budget is 1%."""

import pytest

from setpoint.core.policies.predictive.safe_load import SafeLoad

ALLOWED = 0.01


def teach(safe, minutes, load, share, owed=0.0):
    for _ in range(minutes):
        for _ in range(6):
            safe.record(load, 1.0, 200, 200 * share, ALLOWED, 10)
        safe.fit(ALLOWED, 1.0, owed, 1.0, safe.peak_price, 60)
    return safe


def test_a_debt_lowers_the_load():
    assert teach(SafeLoad(), 30, 0.6, 0.01, owed=0.3).load < 0.9 * teach(SafeLoad(), 30, 0.6, 0.01).load


def test_no_misses_at_all_do_not_lead_past_the_cliff():
    assert 0.8 < teach(SafeLoad(), 120, 0.9, 0).load < 1


def test_one_stall_at_a_light_load_does_not_forbid_the_heavier_ones():
    safe = teach(teach(SafeLoad(), 60, 0.3, 0), 2, 0.3, 1)
    assert teach(safe, 30, 0.3, 0).load > 0.45


def test_easy_hours_save_their_budget_after_hard_ones():
    safe = teach(SafeLoad(), 120, 0.25, 0.015)
    assert safe.load < 0.2
    saving = teach(safe, 600, 0.5, 0.001).load
    safe.fit(ALLOWED, 1.0, 0.0, 1.0, 0.0, 60)
    assert saving < 0.9 * safe.load


@pytest.mark.parametrize(("light_share", "futile"), [(0.03, True), (0.015, False)])
def test_misses_are_futile_only_if_a_light_load_does_not_lessen_them(light_share, futile):
    safe = teach(teach(SafeLoad(), 10, 0.6, 0.03), 10, 0.15, light_share)
    assert safe.futility.proved is futile
    assert not teach(safe, 30, 0.6, 0).futility.proved


@pytest.mark.parametrize("steepness", [1, 4, 20])
def test_a_count_is_the_need_rounded_either_way_and_never_falls_as_the_demand_rises(steepness):
    safe, needs = SafeLoad(load=0.5, steepness=steepness), [step / 100 for step in range(100, 1000)]
    counts = [safe.replicas(need / 2) for need in needs]
    assert counts == sorted(counts)
    assert all(abs(count - need) < 1 for count, need in zip(counts, needs, strict=True))
    assert (safe.replicas(2.05 / 2), safe.replicas(2.7 / 2)) == (2, 3)
