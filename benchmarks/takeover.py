"""How a large fleet divides between two workers, and how long one needs to take over when the other is killed."""

import json
import os
import re
import time
from itertools import pairwise

from confluent_kafka import TopicPartition
from load import PARTITIONS, Fleet, consumer, fleet_parser, rehearsals, require, servers, watch

from setpoint.core.base.timing import next_interval, phase_s
from setpoint.core.policies.predictive.policy import INTERVAL_S
from support.servers import Process, wait_until


def assignments(worker: Process) -> list[list[int]]:
    """The partitions that the worker was given at each rebalance, by its log."""
    joins = (line for line in worker.output.splitlines() if "joined the group" in line)
    return [json.loads(re.search(r"\[[\d, ]*\]", line)[0]) for line in joins]


def tick_times(fleet: Fleet, partition: int, since: float, until: float) -> list[float]:
    """When each tick was written, up to the first one after `until`."""
    reader = consumer(fleet.settings.kafka)
    reader.assign(reader.offsets_for_times([TopicPartition(fleet.topics.events, partition, round(since * 1000))]))
    ticks: list[float] = []
    while not ticks or ticks[-1] < until:
        require(record := reader.poll(30), f"partition {partition} has no more ticks")
        if record.key() is None:
            ticks.append(record.timestamp()[1] / 1000)
    reader.close()
    return ticks


def longest_pause_s(fleet: Fleet, partition: int, since: float, until: float) -> float:
    """The longest that a decision was due before its tick was written, which is up to 0.25 s on a calm day.

    A worker writes a tick only after it has read the last one, so a pause in reading counts too.
    """
    if not (phases := {phase_s(app, INTERVAL_S) for app in fleet.apps_on(partition)}):
        return 0.0
    return max(
        later - min(next_interval(phase, INTERVAL_S, earlier) for phase in phases)
        for earlier, later in pairwise([since, *tick_times(fleet, partition, since, until)])
    )


def measure(fleet: Fleet, seconds: float) -> dict[str, object]:
    workers = survivor, victim = fleet.serve(), fleet.serve()
    for worker in workers:
        worker.wait_for_output("took over a partition")
    fleet.settle(*workers)
    shares = watch(workers, seconds)
    own = assignments(survivor)[-1]
    require(0 < len(own) < PARTITIONS, "the workers do not share the partitions")
    joins = survivor.output.count("joined the group")
    victim.kill()
    killed_at = time.time()
    wait_until(lambda: survivor.output.count("joined the group") > joins, "the group to notice")
    noticed_at, resumed = time.time(), set(own)
    wait_until(lambda: resumed.update(fleet.deciding(noticed_at)) or len(resumed) == PARTITIONS, "the rest to resume")
    resumed_at, load = time.time(), round(os.getloadavg()[0], 1)
    [alone] = watch([survivor], seconds)
    own_pause_s = max(longest_pause_s(fleet, partition, killed_at, resumed_at) for partition in own)
    fleet.verify(survivor)
    return {
        "own_pause_s": round(own_pause_s, 2),
        "rest_resumed_s": round(resumed_at - noticed_at, 1),
        "noticed_s": round(noticed_at - killed_at, 1),
        "takeover_s": round(resumed_at - killed_at, 1),
        "load_average": load,
        "two_workers": shares,
        "survivor": alone,
    }


def main() -> None:
    parser = fleet_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for which the workers are measured")
    options = parser.parse_args()
    results = {}
    with servers() as (kafka, redis):
        for rehearsal in rehearsals(options):
            with Fleet(kafka, redis, rehearsal, options.deployments) as fleet:
                results[rehearsal.traffic.per_app] = result = measure(fleet, options.seconds)
            print(result, flush=True)
    worst = {key: max(run[key] for run in results.values()) for key in ("own_pause_s", "rest_resumed_s", "takeover_s")}
    print(json.dumps({**worst, "deployments": options.deployments, "by_deployments_an_app": results}))


if __name__ == "__main__":
    main()
