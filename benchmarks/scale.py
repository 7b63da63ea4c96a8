"""The CPU time of an event as the fleet grows a hundredfold.

A small machine cannot send the traffic of a large fleet, so this drives a worker's partitions directly, in simulated
time. It counts everything but the clients of Kafka and Redis.
"""

import argparse
import json
import os
import time
from collections import Counter
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

from load import PARTITIONS, require
from traffic import KINDS, STEPS_PER_S, Rehearsal

from setpoint.storage.formats import Heartbeat, Position
from setpoint.worker.gc_tuning import STEP_S, SteppedCollector
from setpoint.worker.partition import Partition
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.local_log import LocalRecord
from setpoint_adapters.memory import MemoryLog
from setpoint_adapters.telemetry.setup import telemetry
from setpoint_schemas.codec import decode_command
from setpoint_schemas.ports import Stored
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics, partition_of

MEASURED_S = 10  # One decision for each deployment.


class Partitions:
    def __init__(self, rehearsal: Rehearsal, deployments: int, collector: SteppedCollector) -> None:
        self._collector = collector
        self.done: Counter[str] = Counter()
        self._traffic = rehearsal.traffic.widened(deployments)
        self._bus = bus = Bus(MemoryLog(SystemClock()), Topics(), PARTITIONS, Keyring(), SystemClock())
        nothing = Stored(number=0, checkpoint=None, outbox=None, snapshots={})
        self._partitions = [Partition(bus, number, Position(), nothing) for number in range(PARTITIONS)]
        for name, state, _ in rehearsal.copies(deployments):
            self._partitions[partition_of(name, PARTITIONS)].engine.restore(name, state)

    def run(self, seconds: int) -> None:
        self.done.clear()
        for step in range(seconds * STEPS_PER_S):
            batches = self._batches()
            began = time.process_time()
            for partition, records in zip(self._partitions, batches, strict=True):
                partition.read(records)
                if beat := step % STEPS_PER_S == 0:
                    partition.checkpoint_step()
                if beat or partition.needs_commit:
                    self._commit(partition)
            if step % round(STEP_S * STEPS_PER_S) == 0:
                self._collector.step()
            self.done["cpu_s"] += time.process_time() - began

    def decided_since(self, since: float) -> int:
        apps = [each.engine.owner(name).state for each in self._partitions for name in each.engine.names()]
        return sum(each.resolver.recommender.ran_at > since for app in apps for each in app.deployments.values())

    @property
    def now(self) -> float:
        return self._traffic.now

    def _batches(self) -> list[list[LocalRecord]]:
        values: list[list[bytes]] = [[] for _ in range(PARTITIONS)]
        for key, value in self._traffic.step():
            values[partition_of(key, PARTITIONS)].append(value)
        self.done["events"] += sum(map(len, values))
        batches, at_ms = [], round(self.now * 1000)
        for number, (partition, held) in enumerate(zip(self._partitions, values, strict=True)):
            if partition.engine.next_due() <= at_ms / 1000:
                held.append(partition.router.tick().value)
            numbered = enumerate(held, partition.router.offset)
            batches.append([LocalRecord(number, offset, at_ms, None, value) for offset, value in numbered])
        return batches

    def _commit(self, partition: Partition) -> None:
        outbox = partition.outbox.drain()
        commit = partition.checkpointer.commit(
            partition.router.position(), outbox, Heartbeat(PARTITIONS, self.now, self.now)
        )
        self.done.update(commands=len(outbox), snapshots=len(commit.snapshots))
        for record in outbox:
            require(record.topic == self._bus.topics.commands, f"a record went to {record.topic}")
            self._traffic.obey(decode_command(record.value))


def measure(rehearsal: Rehearsal, deployments: int, collector: SteppedCollector) -> dict[str, float]:
    partitions = Partitions(rehearsal, deployments, collector)
    partitions.run(MEASURED_S)  # The copies take their own phases, and the collector makes its first full pass.
    began = partitions.now
    partitions.run(MEASURED_S)
    done = partitions.done
    require(partitions.decided_since(began) == deployments, "a deployment did not decide")
    require(done["commands"] and done["snapshots"], "nothing was sent or saved")
    return {"us_per_event": round(done.pop("cpu_s") / done["events"] * 1e6, 2), **done}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, nargs="+", default=[300, 3000, 30_000])
    parser.add_argument("--sources", choices=KINDS, default="llm")
    options = parser.parse_args()
    collector = SteppedCollector()
    results: dict[int, dict[int, float]] = {1: {}, 10: {}}
    with Path(os.devnull).open("w") as nowhere, ExitStack() as stack:
        with redirect_stderr(nowhere):
            stack.enter_context(telemetry("setpoint-worker"))
        for per_app, costs in results.items():
            rehearsal = Rehearsal(KINDS[options.sources], per_app)
            for deployments in options.deployments:
                result = measure(rehearsal, deployments, collector)
                costs[deployments] = result["us_per_event"]
                print(f"{deployments // per_app} apps of {per_app}: {result}", flush=True)
    print(json.dumps({"us_per_event_by_deployments_an_app": results, "load_average": round(os.getloadavg()[0], 1)}))


if __name__ == "__main__":
    main()
