"""How long a backtest takes: the CPU time of each policy, and of reading a large trace.

Exits 1 if a built-in policy needs 10 s or more for a week on a shared queue, or for an hour on LLM servers.
"""

import argparse
import csv
import json
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from setpoint.backtest.candidates import PEER_METRICS, RIVAL_METRICS, custom
from setpoint.backtest.comparison import jobs_for
from setpoint.backtest.jobs import FixedBaseline
from setpoint.backtest.loop import run
from setpoint.backtest.scenario import build_scenario
from setpoint.backtest.traces.files import read_trace
from setpoint.backtest.traces.generated import generate
from setpoint.backtest.traces.trace import ReadOptions

LIMIT_S = 10
ROWS = 500_000


def cpu_s(work: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    work(*arguments)
    return round(time.process_time() - began, 2)


def time_policies(trace_file: Path | None) -> dict[str, float]:
    scenario = build_scenario(read_trace(trace_file, ReadOptions()) if trace_file else generate(days=7), {})
    weeks, model = scenario.trace.seconds / (7 * 86_400), scenario.model
    jobs = {name: jobs_for(name, model, tune=False)[0] for name in ("predictive", *PEER_METRICS)}
    times = {}
    for name, job in (jobs | {"fixed": FixedBaseline()}).items():
        times[name] = round(cpu_s(job, scenario, lambda share: None) / weeks, 2)
        print(f"{name:12}{times[name]:6.2f} s of CPU for a week", flush=True)
    return times


def time_llm_servers(trace_file: Path | None) -> dict[str, float]:
    """A rival's time includes all the runs that tune it."""
    trace = read_trace(trace_file, ReadOptions(tokens=True)) if trace_file else generate(days=1 / 24, mean_rps=10)
    scenario, times = build_scenario(trace, {"max_ttft": 2.5, "max_tpot": 0.1, "objective": 0.95}), {}
    groups = {name: jobs_for(name, scenario.model, tune=False) for name in ("predictive", *RIVAL_METRICS)}
    for name, jobs in (groups | {"fixed": [FixedBaseline()]}).items():
        times[name] = round(sum(cpu_s(job, scenario, lambda share: None) for job in jobs) * 3600 / trace.seconds, 2)
        print(f"{name:12}{times[name]:6.2f} s of CPU for an hour of LLM servers", flush=True)
    return times


def time_custom() -> float:
    """A function that does next to nothing, so this is the cost of calling it. One day is run, and multiplied."""
    scenario = build_scenario(generate(days=1), {})
    policies = {"simple": lambda ctx: (ctx.rate / 3, {})}
    week_s = round(7 * cpu_s(run, scenario, custom("simple"), policies, lambda share: None), 2)
    print(f"{'custom':12}{week_s:6.2f} s of CPU for a week", flush=True)
    return week_s


def time_reading() -> dict[str, float]:
    """Beside the least that a script could do with the same file: split each row and parse its time."""

    def bare(path: Path) -> list[float]:
        with path.open(newline="") as file:
            return [datetime.fromisoformat(row["timestamp"]).timestamp() for row in csv.DictReader(file)]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "requests.csv")
        times = 1.8e9 + np.random.default_rng(0).exponential(0.1, ROWS).cumsum()
        moments = (datetime.fromtimestamp(each, UTC) for each in times)
        path.write_text("timestamp,tokens\n" + "".join(f"{moment:%F %T.%f},120\n" for moment in moments))
        ours, least = cpu_s(read_trace, path, ReadOptions()), cpu_s(bare, path)
    print(f"reading {ROWS:,} rows takes {ours} s, which is {ours / least:.1f} times a bare loop over csv.DictReader")
    return {"rows_per_s": round(ROWS / ours), "times_bare_loop": round(ours / least, 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="?", type=Path, help="instead of a generated week")
    parser.add_argument("--llm", type=Path, metavar="TRACE", help="instead of a generated hour on LLM servers")
    options = parser.parse_args()
    hours, weeks = time_llm_servers(options.llm), time_policies(options.trace)
    figures = {"cpu_s_an_llm_hour": hours, "cpu_s_a_week": weeks | {"custom": time_custom()}, "reading": time_reading()}
    print(json.dumps(figures))
    return int(max(*hours.values(), *weeks.values()) >= LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
