from collections import Counter

import pytest
from msgspec.structs import replace

from simulation.on_sqlite import Store, simulate_on_sqlite
from simulation.world import Plan


class NoOutbox(Store):
    async def commit(self, lease, commit):
        await super().commit(lease, replace(commit, outbox=None))


def test_no_crash_loses_or_changes_a_command():
    faults = sum((simulate_on_sqlite(Plan.drawn(seed)).faults for seed in range(6)), Counter())
    assert faults["crash"] > 0
    assert faults["kill"] > 0


def test_the_judge_notices_a_broken_outbox():
    def run_seeds():
        for seed in range(50):
            simulate_on_sqlite(Plan(seed, {"crash": 0.05}, faulty_s=8), NoOutbox)

    with pytest.raises(AssertionError):
        run_seeds()
