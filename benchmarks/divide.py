"""What dividing a fixed pool costs as its deployments grow in number, and whom one change of demand disturbs."""

import json
import statistics
from random import Random
from time import process_time

from msgspec.structs import replace

from setpoint.core.engine.engine import Engine
from setpoint_schemas.events import Apply
from setpoint_schemas.messages import BudgetRequest, Want

NOW = 1_800_000_000.0
SIZES = 1000, 10_000
CHANGES = 15


class Pool:
    """A pool with half of the GPUs that are wanted, and deployments that obey each grant at once."""

    def __init__(self, deployments):
        self.engine, self.draw, self.seq = Engine(), Random(0), 0
        self.wants = {f"app{index}": self._want() for index in range(deployments)}
        self.grants = {}
        gpus = sum(want.resources["gpu"] * want.replicas for want in self.wants.values()) // 2
        self.engine.fold(Apply(ts=NOW, spec={"pool": "p", "capacity": {"gpu": gpus, "cpu": 12 * gpus}}), NOW)
        for app in self.wants:
            self._ask(app)
        self._settle()

    def change_one_demand(self):
        """Returns the CPU seconds until all is settled, and how many others were told, changed, and told needlessly."""
        app, before = self.draw.choice([name for name, want in self.wants.items() if want.priority]), dict(self.grants)
        self.wants[app] = replace(self.wants[app], replicas=self.wants[app].replicas + 5)
        began = process_time()
        self._ask(app)
        told = self._settle() - {app}
        took = process_time() - began
        changed = {name for name, grant in self.grants.items() if grant.replicas != before[name].replicas} - {app}
        return took, len(told), len(changed), len(told - changed)

    def _want(self):
        draw = self.draw
        gpus = draw.choice([0.5, 1, 1, 2, 4, 8])
        priority, weight = draw.choice([0, 0, 0, 1, 2]), draw.choice([1, 1, 2, 5])
        resources = {"gpu": gpus, "cpu": gpus * draw.randint(4, 16)}
        return Want(resources, draw.randint(1, 40), draw.randint(0, 1), False, priority, weight)

    def _ask(self, app):
        self.seq, grant = self.seq + 1, self.grants.get(app)
        holds = {"held": grant.replicas, "limit": grant.replicas, "obeys": grant.version} if grant else {}
        request = BudgetRequest(ts=NOW, pool="p", app=app, deployment="d", seq=self.seq, want=self.wants[app], **holds)
        self.engine.fold(request, NOW)

    def _settle(self):
        told = set()
        while grants := self.engine.tick(NOW).messages:
            for grant in grants:
                last, self.grants[grant.app] = self.grants.get(grant.app), grant
                told.add(grant.app)
                if last is None or last.version != grant.version:
                    self._ask(grant.app)
        return told


def main():
    pools = {size: Pool(size) for size in SIZES}
    results = {size: [] for size in SIZES}
    for _ in range(CHANGES):  # In turns, so that a busy spell of the machine falls on both sizes.
        for size, pool in pools.items():
            results[size].append(pool.change_one_demand())
    figures = {}
    for size, changes in results.items():
        took, told, changed, needless = zip(*changes, strict=True)
        figures[size] = {
            "cpu_ms": round(statistics.median(took) * 1000, 1),
            "others_told": sum(told),
            "others_changed": sum(changed),
            "told_needlessly": sum(needless),
        }
    small, large = (figures[size]["cpu_ms"] for size in SIZES)
    print(json.dumps({"cpu_ratio": round(large / small, 1), "changes": CHANGES, "deployments": figures}))


if __name__ == "__main__":
    main()
