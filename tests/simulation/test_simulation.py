from collections import Counter

import pytest
from msgspec.structs import replace

from setpoint.worker.checkpointer import Checkpointer
from setpoint_adapters.memory import MemoryStore
from setpoint_adapters.memory.store import Slot
from simulation.checker import records_of
from simulation.run import simulate
from simulation.world import AT_EACH_CALL, AT_EACH_RECORD, EACH_SECOND, Plan

SEEDS = 60


class NoFence(MemoryStore):
    def _check_fence(self, lease, *numbers):
        return self.slots.setdefault(lease.partition, Slot())


class NoOutbox(MemoryStore):
    async def commit(self, lease, commit):
        await super().commit(lease, replace(commit, outbox=None))


def first_failure(odds, store=MemoryStore):
    for seed in range(SEEDS):
        try:
            simulate(Plan(seed, odds), store())
        except AssertionError as failure:
            return seed, failure
    pytest.fail("no seed noticed")


@pytest.mark.parametrize("seed", [6859, 7271])
def test_a_misplaced_event_from_just_before_its_apps_deletion_is_still_forwarded(seed):
    assert simulate(Plan.drawn(seed)).faults["wrong partition"]


def test_no_fault_loses_or_changes_a_command():
    faults = sum((simulate(Plan.drawn(seed)).faults for seed in range(SEEDS)), Counter())
    assert faults.keys() == (AT_EACH_CALL | AT_EACH_RECORD | EACH_SECOND).keys(), "some kind of fault never struck"


@pytest.mark.slow
def test_a_crash_before_or_after_any_call_loses_nothing():
    steps = simulate(Plan(0, faulty_s=2)).steps
    assert steps > 50
    for step in range(1, steps + 1):
        assert simulate(Plan(0, faulty_s=2, crash_at_step=step)).machines[0].dead


def test_a_seed_repeats_its_run():
    first, second = (simulate(Plan.drawn(7)) for _ in range(2))
    assert first.faults.total() > 0
    assert records_of(first, first.bus.topics.events) == records_of(second, second.bus.topics.events)


def test_a_broken_fence_is_caught():
    odds = {"cut off": 0.3, "freeze": 0.01, "slow call": 0.2, "crash": 0.01}
    seed, _ = first_failure(odds, NoFence)
    simulate(Plan(seed, odds))


def test_a_broken_outbox_is_caught_and_its_seed_is_named():
    odds = {"crash": 0.02}
    seed, failure = first_failure(odds, NoOutbox)
    assert failure.__notes__[0].startswith(f"seed {seed};")
    simulate(Plan(seed, odds))


def test_what_goes_wrong_before_a_flush_is_caught():
    for seed in range(SEEDS):
        try:
            simulate(Plan(seed, {"crash": 0.02, "flush": 0.05}), NoOutbox())
        except AssertionError as failure:
            if "before the flush" in str(failure):
                return
    pytest.fail("no seed noticed")


def test_a_checkpoint_that_runs_ahead_of_its_snapshots_is_caught(monkeypatch):
    monkeypatch.setattr(Checkpointer, "queue_oldest", lambda checkpointer: checkpointer.unsaved.clear())
    first_failure({"kill": 0.2})
