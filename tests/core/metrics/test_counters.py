from random import Random

import pytest

from setpoint.core.metrics.counters import advance_counter, advance_groups

NAMES = ("started", "finished", "slow")


@pytest.mark.parametrize("seed", range(20))
def test_groups_act_as_separate_counters_do_through_resets_corrections_and_gaps(seed):
    random, groups, separate = Random(seed), (), {}
    ts, counts = 0.0, dict.fromkeys(NAMES, 100.0)
    for _ in range(100):
        ts += random.choice([0.1, 5])
        for name, count in counts.items():
            [counts[name]] = random.choices([count + 7, count, count * 0.95, 1.0], [10, 10, 1, 1])
        names = tuple(name for name in NAMES if random.random() < 0.9) or NAMES
        groups = advance_groups(groups, names, [counts[name] for name in names], ts, ts + 1)
        separate |= {name: advance_counter(separate.get(name), counts[name], ts, ts + 1) for name in names}
        if random.random() < 0.5:
            for group in groups:
                rates = [separate[name].update_rate() for name in group.names]
                assert list(group.update_rate() or [None] * len(rates)) == rates
        assert {name: counter for group in groups for name, counter in group.members().items()} == separate


def test_counters_that_were_parted_become_one_group_again():
    groups = advance_groups((), NAMES[1:], [1, 1], 0, 0)
    for ts in 5, 10, 15:
        groups = advance_groups(groups, NAMES, [ts] * 3, ts, ts)
        for group in groups:
            group.update_rate()
    assert [group.names for group in groups] == [NAMES]
