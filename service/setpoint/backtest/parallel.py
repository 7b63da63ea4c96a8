"""Spreads jobs over the machine's cores, and follows their progress."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized

from setpoint.backtest.jobs import Entry, Job
from setpoint.backtest.loop import Progress
from setpoint.backtest.scenario import Scenario
from setpoint_schemas import Refused

_WORTH_PROCESSES = 100_000  # Steps in all, which take about as long as starting the processes does.
_POLL_S = 0.1

_runs_done: "Synchronized[float]"


def run_jobs(jobs: list[Job], scenario: Scenario, processes: int | None, progress: Progress) -> list[Entry]:
    """`progress` is told of each further share of the whole."""
    runs = sum(job.runs for job in jobs)
    if processes is None:
        steps = runs * scenario.trace.seconds / scenario.model.step
        processes = (os.cpu_count() or 1) if steps > _WORTH_PROCESSES else 1
    if processes == 1:
        return [job(scenario, lambda share: progress(share / runs)) for job in jobs]
    context = multiprocessing.get_context("spawn")
    runs_done, (lifeline, held), told = context.Value("d"), context.Pipe(duplex=False), 0.0
    with ProcessPoolExecutor(min(processes, len(jobs)), context, _start, (runs_done, lifeline)) as pool:
        try:
            futures = [pool.submit(job, scenario, _report) for job in jobs]
            while True:
                finished, pending = wait(futures, _POLL_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                done = runs_done.get_obj().value
                progress((done - told) / runs)
                told = done
                if not pending:
                    return [future.result() for future in futures]
        except BrokenProcessPool:
            raise Refused("a process of the backtest died, perhaps for lack of memory; try --jobs 1") from None
        except BaseException:
            held.close()
            raise


def _start(runs_done: "Synchronized[float]", lifeline: Connection) -> None:
    """A process ends as soon as its parent lets go of the lifeline, which even a killed parent does."""
    global _runs_done
    _runs_done = runs_done
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _report(share: float) -> None:
    with _runs_done.get_lock():
        _runs_done.value += share
