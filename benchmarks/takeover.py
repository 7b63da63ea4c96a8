"""How a large fleet divides between two workers, and how long one needs to take over when the other is killed."""

import argparse
import json
import os
import time

from load import PARTITIONS, Fleet, servers, watch

from support.servers import wait_until


def measure(fleet: Fleet, seconds: float) -> dict[str, object]:
    workers = survivor, victim = fleet.serve(), fleet.serve()
    for worker in workers:
        worker.wait_for_output("took over a partition")
    fleet.settle()
    shares = watch(list(workers), seconds)
    joins = survivor.output.count("joined the group")
    victim.kill()
    killed_at = time.time()
    wait_until(lambda: survivor.output.count("joined the group") > joins, "the group to notice")
    noticed_at = time.time()
    wait_until(lambda: len(fleet.deciding(since=noticed_at)) == PARTITIONS, "every partition to be up to date")
    times = {"takeover_s": round(time.time() - killed_at, 1), "noticed_s": round(noticed_at - killed_at, 1)}
    load = round(os.getloadavg()[0], 1)
    [alone] = watch([survivor], seconds)
    fleet.verify(survivor)
    return {**times, "load_average": load, "two_workers": shares, "survivor": alone}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=10, help="for which the workers are measured")
    options = parser.parse_args()
    results = {}
    with servers() as (kafka, redis):
        for per_app in 1, 10:
            with Fleet(kafka, redis, options.deployments, per_app) as fleet:
                results[per_app] = measure(fleet, options.seconds)
            print(f"{options.deployments // per_app} apps of {per_app}: {results[per_app]}", flush=True)
    slowest = max(each["takeover_s"] for each in results.values())
    print(json.dumps({"takeover_s": slowest, "by_deployments_an_app": results}))


if __name__ == "__main__":
    main()
