"""Tells a producer whose clock was set back from reports that merely came late."""

from msgspec import Struct

_REPORTS_TO_CONFIRM = 3


class Backstep(Struct, frozen=True, gc=False, array_like=True):
    """A run of reports whose `ts` rises, though all of them are older than the producer's last accepted one."""

    began_at: float
    ts: float
    received_at: float
    reports: int = 1
    confirmed: bool = False  # Whether the run shows that the clock was set back.


def extend_backstep(run: Backstep | None, ts: float, now: float) -> Backstep:
    """Adds an outdated report to a run, or begins a run with it. A repeat of the last one adds nothing."""
    if run is None or ts < run.ts:
        return Backstep(now, ts, now)
    if ts == run.ts:
        return run
    # Records that are delivered again come in a burst, and not at the pace at which they were made.
    at_own_pace = now - run.received_at >= (ts - run.ts) / 2
    return Backstep(run.began_at, ts, now, run.reports + 1, at_own_pace and run.reports + 1 >= _REPORTS_TO_CONFIRM)
