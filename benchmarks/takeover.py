"""How a large fleet divides between two workers, and how long one needs to take over when the other is killed."""

import json
import os
import re
import time
from itertools import pairwise

from confluent_kafka import TopicPartition
from load import PARTITIONS, Fleet, consumer, fleet_parser, rehearsals, require, servers, watch

from support.servers import Process, wait_until


def assignments(worker: Process) -> list[list[int]]:
    """The partitions that the worker was given at each rebalance, by its log."""
    joins = (line for line in worker.output.splitlines() if "joined the group" in line)
    return [json.loads(re.search(r"\[[\d, ]*\]", line)[0]) for line in joins]


def longest_pause_s(fleet: Fleet, partition: int, since: float, until: float) -> float:
    """The longest time between two ticks. A worker writes one after reading the last, and at most four a second."""
    reader = consumer(fleet.settings.kafka)
    reader.assign(reader.offsets_for_times([TopicPartition(fleet.topics.events, partition, round(since * 1000))]))
    ticks = [since]
    while ticks[-1] < until:
        require(records := reader.consume(1000, 10), f"partition {partition} has no more ticks")
        ticks += [record.timestamp()[1] / 1000 for record in records if record.key() is None]
    reader.close()
    return max(later - earlier for earlier, later in pairwise(ticks) if earlier < until)


def measure(fleet: Fleet, seconds: float) -> dict[str, object]:
    workers = survivor, victim = fleet.serve(), fleet.serve()
    for worker in workers:
        worker.wait_for_output("took over a partition")
    fleet.settle()
    shares = watch(list(workers), seconds)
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
