"""Kills workers, Kafka and Redis under load, and checks what comes out. The last line is JSON."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import structlog

from benchmarks.chaos.report import report
from benchmarks.chaos.run import run
from support.environment import isolate


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="decides the faults, the load and the cloud's failures")
    parser.add_argument("--rounds", type=int, default=5, help="each has every kind of fault")
    parser.add_argument("--cells", type=int, default=4, help="each is a pool and nine apps")
    parser.add_argument("--one-broker", action="store_true", help="leave out the cluster, its faults and the tenants")
    parser.add_argument("--break-outbox", action="store_true", help="delete what a killed worker had yet to publish")
    options = parser.parse_args()
    if min(options.rounds, options.cells) < 1:
        parser.error("--rounds and --cells must be at least 1")
    isolate()
    folder = Path(tempfile.mkdtemp(prefix="setpoint-chaos-"))
    print(f"Seed {options.seed}. If it fails, the logs stay in {folder}", flush=True)
    with (folder / "actuator.log").open("w") as log:
        structlog.configure(logger_factory=structlog.WriteLoggerFactory(log))
        variant = {"cluster": not options.one_broker, "break_outbox": options.break_outbox}
        status = report(*run(folder, options.seed, options.rounds, options.cells, **variant))
    if status == 0:
        shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main())
