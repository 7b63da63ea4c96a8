"""The independent jobs of a backtest, and the process pool that runs them."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from math import inf, sqrt
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized

from msgspec import Struct

from setpoint.backtest.candidates import RIVAL_METRICS, Candidate, peer, rival
from setpoint.backtest.loop import Progress, best_fixed, run
from setpoint.backtest.outcome import Outcome
from setpoint.backtest.scenario import Scenario
from setpoint.runtime.policy_runner import load_policies
from setpoint_schemas import Refused

_UTILISATIONS = (0.01, 2.0)  # A target for the load may pass 1, since the load includes the queue.
_BISECTION_STEPS = 8  # Eight steps leave the target within about 2% of the highest that meets the objective.

_MIN_STEPS_FOR_PROCESSES = 100_000  # Steps in all, which take about as long as starting the processes does.
_REQUESTS_A_STEP = 4  # So many requests to LLM servers take about as long to simulate as one step.
_POLL_S = 0.1

_runs_done: "Synchronized[float]"


class Result(Struct, frozen=True):
    """One row of the comparison."""

    candidate: Candidate
    outcome: Outcome

    def rank(self) -> tuple[float, float]:
        """A sort key: results that meet the objective, cheapest first, then the others, nearest first."""
        score = self.outcome.score
        return -inf if score.meets_objective else -(score.on_time or 0), score.replica_hours


class Run(Struct, frozen=True):
    """Runs one candidate."""

    candidate: Candidate
    registered: tuple[str, ...] = ()  # Functions do not travel between processes, but their names do.

    @property
    def runs(self) -> int:
        return 1

    def __call__(self, scenario: Scenario, progress: Progress) -> Result:
        with redirect_stdout(sys.stderr):  # What a policy prints must not end up among the results.
            policies = load_policies(self.registered) if self.candidate.is_custom else {}
            return Result(self.candidate, run(scenario, self.candidate, policies, progress))


class Tune(Struct, frozen=True):
    """Finds the best setting of a peer or a rival in hindsight, by bisection."""

    name: str
    metric: str

    @property
    def runs(self) -> int:
        return _BISECTION_STEPS

    def __call__(self, scenario: Scenario, progress: Progress) -> Result:
        (low, high), tried = _UTILISATIONS, []
        build = rival if self.name in RIVAL_METRICS else peer
        for _ in range(_BISECTION_STEPS):
            middle = sqrt(low * high)
            tried.append(Run(build(self.name, self.metric, middle, scenario.model))(scenario, progress))
            low, high = (middle, high) if tried[-1].outcome.score.meets_objective else (low, middle)
        return min(tried, key=Result.rank)


class FixedBaseline(Struct, frozen=True):
    """Finds the best constant count in hindsight."""

    @property
    def runs(self) -> int:
        return 1

    def __call__(self, scenario: Scenario, progress: Progress) -> Result:
        count, outcome = best_fixed(scenario)
        progress(1)
        return Result(Candidate("fixed", f"always {count}", {"min_replicas": count, "max_replicas": count}), outcome)


Job = Run | Tune | FixedBaseline


def run_jobs(jobs: list[Job], scenario: Scenario, processes: int | None, progress: Progress) -> list[Result]:
    """Runs the jobs and returns their results in order. `progress` receives each further share of the work."""
    runs = sum(job.runs for job in jobs)
    if processes is None:
        requests = scenario.trace.arrivals.sum() if scenario.model.hardware else 0
        steps = runs * (scenario.trace.seconds / scenario.model.step + requests / _REQUESTS_A_STEP)
        processes = (os.cpu_count() or 1) if steps > _MIN_STEPS_FOR_PROCESSES else 1
    if processes == 1:
        return [job(scenario, lambda share: progress(share / runs)) for job in jobs]
    context = multiprocessing.get_context("spawn")
    runs_done, (parent_pipe, parent_end), reported = context.Value("d"), context.Pipe(duplex=False), 0.0
    with ProcessPoolExecutor(min(processes, len(jobs)), context, _start, (runs_done, parent_pipe)) as pool:
        try:
            futures = [pool.submit(job, scenario, _report) for job in jobs]
            while True:
                finished, pending = wait(futures, _POLL_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                done = runs_done.get_obj().value
                progress((done - reported) / runs)
                reported = done
                if not pending:
                    return [future.result() for future in futures]
        except BrokenProcessPool:
            raise Refused("a process of the backtest died, perhaps for lack of memory; try --jobs 1") from None
        except BaseException:
            parent_end.close()
            raise


def _start(runs_done: "Synchronized[float]", parent_pipe: Connection) -> None:
    """Prepares a pool process, which exits when the parent's end of the pipe closes, even if the parent is killed."""
    global _runs_done
    _runs_done = runs_done
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        parent_pipe.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _report(share: float) -> None:
    with _runs_done.get_lock():
        _runs_done.value += share
