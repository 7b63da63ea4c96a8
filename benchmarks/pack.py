"""How fast a pool packs, beside Ray's scheduler, and how cheaply, beside an exact solver and a greedy rule.

Ray's `ResourceDemandScheduler` is called as a function: no cluster is started.
"""

import argparse
import json
import statistics
from collections import Counter
from dataclasses import dataclass
from random import Random
from time import process_time

import numpy as np
from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import NodeState, NodeStatus
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind
from scipy.optimize import LinearConstraint, milp

from setpoint import Replay

NOW = 1_800_000_000.0
RESOURCES = ("CPU", "memory", "GPU")
NODES = 1000
FEW_NODES = 50  # Too few for 1,000 requests, so that instances are launched.
SOLVER_LIMIT_S = 20

Size = tuple[float, float, float]  # Cores, GiB and GPUs.

# For speed. A node's size and its price an hour; then the sizes of the requests, which are equally many.
FLEET = [((8, 32, 0), 0.4), ((32, 128, 0), 1.5), ((16, 256, 0), 1.7), ((8, 64, 1), 1.2), ((96, 768, 8), 12.0)]
REQUESTS = [(1, 2, 0), (4, 16, 0), (2, 32, 0), (4, 32, 1)]

# For cost. Each case draws its node types from these.
CPU_NODES = [(cores, cores * gib, 0) for cores in (4, 8, 16, 32, 64) for gib in (2, 4, 8)]
GPU_NODES = [(4, 16, 1), (8, 32, 1), (16, 64, 1), (24, 96, 2), (48, 192, 4), (32, 256, 4), (96, 768, 8)]


@dataclass(frozen=True)
class Case:
    types: dict[str, tuple[Size, float]]
    wanted: dict[Size, int]
    nodes: tuple[str, ...] = ()  # The type of each node that already runs, half used.

    def price(self, launched):
        return sum(self.types[name][1] * count for name, count in launched.items())


def named(size):
    return {name: amount for name, amount in zip(RESOURCES, size, strict=True) if amount}


def free_half(size):
    return tuple(amount // 2 for amount in size)


def fleet_case(wanted, nodes=NODES):
    types = {f"t{index}": each for index, each in enumerate(FLEET)}
    return Case(types, wanted, tuple(f"t{index % len(types)}" for index in range(nodes)))


def even(requests):
    return dict.fromkeys(REQUESTS, requests // len(REQUESTS))


def varied(requests, sizes):
    draw, wanted = Random(0), set()
    while len(wanted) < sizes:
        wanted.add((draw.randint(1, 8), draw.randint(1, 64), draw.choice((0, 0, 0.5, 1))))
    return dict.fromkeys(sorted(wanted), requests // sizes)


def mixed_case(seed):
    """Four to eight node types, priced by size give or take a quarter, and two to six sizes of request."""
    draw = Random(seed)
    sizes = draw.sample(CPU_NODES, draw.randint(2, 4)) + draw.sample(GPU_NODES, draw.randint(2, 4))
    prices = [
        round((0.03 * cores + 0.004 * gib + 0.8 * gpus) * draw.uniform(0.75, 1.25), 3) for cores, gib, gpus in sizes
    ]
    kinds, most, wanted = draw.randint(2, 6), draw.choice((3, 10, 40, 200)), {}
    while len(wanted) < kinds:
        cores = draw.choice((2, 3, 4, 6, 8, 12, 16))
        size = (cores, cores * draw.choice((1, 2, 3, 4, 6, 8)), draw.choice((0, 0, 0, 0.25, 0.5, 1, 1, 2, 4)))
        if any(np.less_equal(size, node).all() for node in sizes):
            wanted[size] = draw.randint(1, most)
    return Case({f"t{index}": each for index, each in enumerate(zip(sizes, prices, strict=True))}, wanted)


def setpoint(case):
    """CPU seconds from the demand, as JSON, to the last command; and what was launched."""
    replay = Replay()

    def send(kind, **fields):
        replay.send({"type": kind, "ts": NOW, "pool": "p", **fields})

    types = {name: {"resources": named(size), "price": price} for name, (size, price) in case.types.items()}
    send("apply", spec={"pool": "p", "max_instances": 50_000, "max_concurrent_launches": 10**6, "node_types": types})
    for index, name in enumerate(case.nodes):
        send("instance.status", cloud_id=f"i{index}", node_type=name, status="running", busy=False)
    for page, (name, (size, _)) in enumerate(case.types.items()):
        needs = [{"role": None, "count": 1, "resources": named(np.subtract(size, free_half(size)).tolist())}]
        claims = {f"r{index}": {"cloud_ids": [f"i{index}"]} for index, each in enumerate(case.nodes) if each == name}
        send("claims", app="a", deployment="d", page=page, seq=1, needs=needs, claims=claims)
    replay.advance(NOW)
    bundles = [{"resources": named(size), "count": count} for size, count in case.wanted.items()]
    demand = json.dumps({"type": "demand", "ts": NOW, "pool": "p", "requester": "r", "bundles": bundles})

    began = process_time()
    commands = replay.send(demand) + replay.advance(NOW)
    took = process_time() - began

    status = replay.status("p")
    assert not status["goal"]["unmet"], status["conditions"]
    return took, sum((Counter(each.shape) for each in commands if each.type == "instance.launch"), Counter())


def ray(case):
    """CPU seconds of one `schedule` call; and what it would launch."""
    requests = [ResourceRequestUtil.make(named(size)) for size, count in case.wanted.items() for _ in range(count)]
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs={
            name: NodeTypeConfig(name, 0, 50_000, resources=named(it[0])) for name, it in case.types.items()
        },
        resource_requests=ResourceRequestUtil.group_by_count(requests),
        current_instances=[ray_node(index, name, case.types[name][0]) for index, name in enumerate(case.nodes)],
    )

    began = process_time()
    reply = ResourceDemandScheduler().schedule(request)
    took = process_time() - began

    assert not reply.infeasible_resource_requests
    return took, Counter({each.instance_type: each.count for each in reply.to_launch})


def ray_node(index, node_type, size):
    node_id, total = index.to_bytes(28), named(size)
    state = NodeState(
        node_id=node_id,
        ray_node_type_name=node_type,
        status=NodeStatus.RUNNING,
        total_resources=total,
        available_resources=dict.fromkeys(total, 0) | named(free_half(size)),
    )
    record = Instance(
        instance_id=f"i{index}",
        instance_type=node_type,
        status=Instance.RAY_RUNNING,
        node_id=node_id.hex(),
        node_kind=NodeKind.WORKER,
    )
    return AutoscalerInstance(cloud_instance_id=f"i{index}", ray_node=state, im_instance=record)


def greedy(case):
    """What a price-aware greedy rule launches: each time, the node that holds the most for its price.

    A request is worth the least that its share of any one node costs, and a node is filled with the dearest first.
    """

    def worth(size):
        fitting = (each for each in case.types.values() if np.less_equal(size, each[0]).all())
        return min(
            price * max(need / has for need, has in zip(size, node, strict=True) if need) for node, price in fitting
        )

    def load(node):
        free, counts = np.array(node, dtype=float), Counter()
        for size in sorted(left, key=worths.get, reverse=True):
            counts[size] = int(min(left[size], *(has // need for need, has in zip(size, free, strict=True) if need)))
            free -= np.multiply(size, counts[size])
        return counts

    left, launched, worths = Counter(case.wanted), Counter(), {size: worth(size) for size in case.wanted}
    while left:
        loads = {name: load(node) for name, (node, _) in case.types.items()}
        best = max(loads, key=lambda name: sum(worths[s] * n for s, n in loads[name].items()) / case.types[name][1])
        launched[best] += 1
        left -= loads[best]
    return launched


def full_loads(capacity, wanted):
    """Every way to load one node so that nothing more that is wanted fits, as counts of each size."""
    sizes, most = np.array(list(wanted)), np.array(list(wanted.values()))
    loads = np.zeros((1, len(sizes)), dtype=int)
    for one in np.eye(len(sizes), dtype=int):
        layers = [loads]
        while len(layers[-1]):
            more = layers[-1] + one
            layers.append(more[(more @ sizes <= capacity).all(axis=1) & (more <= most).all(axis=1)])
        loads = np.concatenate(layers)
    fits = ((loads @ sizes)[:, None] + sizes <= capacity).all(axis=2) & (loads < most)
    return loads[~fits.any(axis=1)]


def least_cost(case):
    """A proven lower bound, and whether it is the optimum: how often to buy each load, as an integer program."""
    loads = [(full_loads(size, case.wanted), price) for size, price in case.types.values()]
    prices = np.concatenate([np.full(len(each), price) for each, price in loads])
    covered = LinearConstraint(np.concatenate([each for each, _ in loads]).T, lb=list(case.wanted.values()))
    options = {"time_limit": SOLVER_LIMIT_S, "mip_rel_gap": 0}
    solution = milp(prices, integrality=1, constraints=covered, options=options)
    return solution.mip_dual_bound, solution.success


def timed(packer, name, case, runs):
    """Prints and returns the median CPU seconds."""
    results = [packer(case) for _ in range(runs)]
    took, launched = statistics.median(each for each, _ in results), results[0][1]
    bought = f"{launched.total():,} launched for {case.price(launched):,.1f} an hour"
    print(f"{packer.__name__}, case {name} on {len(case.nodes):,} nodes: {took * 1000:,.1f} ms, {bought}")
    return took


def speed(ray_runs):
    cases = {f"{requests}": fleet_case(even(requests)) for requests in (1000, 10_000, 100_000)}
    cases["10000_of_200_sizes"] = fleet_case(varied(10_000, 200))
    cases["1000_launching"] = fleet_case(even(1000), nodes=FEW_NODES)
    ours = {name: timed(setpoint, name, case, runs=5) for name, case in cases.items()}
    theirs, launching = (timed(ray, name, cases[name], ray_runs) for name in ("1000", "1000_launching"))
    return {
        "speedup_vs_ray": round(theirs / ours["1000"]),
        "launching_speedup_vs_ray": round(launching / ours["1000_launching"]),
        "ray_cpu_s": round(theirs, 2),
        "cpu_s": {name: round(took, 4) for name, took in ours.items()},
    }


def cost(seeds):
    ours, theirs, simple, proven = [], [], [], 0
    for case in map(mixed_case, seeds):
        least, optimal = least_cost(case)
        proven += optimal
        ours.append(case.price(setpoint(case)[1]) / least)
        theirs.append(case.price(ray(case)[1]) / least)
        simple.append(case.price(greedy(case)) / least)
    assert min(ours + theirs + simple) > 1 - 1e-6, "a mix is cheaper than the optimum, so it cannot hold its demand"
    for name, ratios in (("Setpoint", ours), ("Greedy", simple), ("Ray", theirs)):
        print(f"{name}, cost over the optimum: mean {statistics.mean(ratios):.3f}, worst {max(ratios):.3f}")
    return {
        "cost_vs_optimal": round(statistics.mean(ours), 4),
        "worst_cost_vs_optimal": round(max(ours), 3),
        "cases": len(ours),
        "cases_optimal": sum(ratio < 1 + 1e-6 for ratio in ours),
        "optima_proven": proven,
        "greedy_cost_vs_optimal": round(statistics.mean(simple), 4),
        "cases_greedy_is_cheaper": sum(rival < own - 1e-6 for own, rival in zip(ours, simple, strict=True)),
        "ray_cost_vs_optimal": round(statistics.mean(theirs), 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100, help="how many mixed cases to price")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first")
    parser.add_argument("--ray-runs", type=int, default=1, help="how often to time Ray")
    args = parser.parse_args()
    print(json.dumps(speed(args.ray_runs) | cost(range(args.seed, args.seed + args.cases))))


if __name__ == "__main__":
    main()
