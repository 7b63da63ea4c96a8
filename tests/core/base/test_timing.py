import pytest

from setpoint.core.base.timing import backoff_s, next_interval, next_seq


@pytest.mark.parametrize(("failures", "expected"), [(0, 5), (1, 5), (2, 10), (4, 40), (7, 300), (10**6, 300)])
def test_a_backoff_doubles_up_to_its_limit(failures, expected):
    assert backoff_s(5, failures, 300) == expected


def test_a_late_tick_keeps_the_phase_of_its_interval():
    assert [next_interval(103, 10, now) for now in (103, 104, 158)] == [113, 113, 163]


def test_a_sequence_rises_within_one_instant_and_after_it_was_lost():
    first = next_seq(0, 100.0)
    assert first < next_seq(first, 100.0) < next_seq(0, 100.25)
