"""Apps of one deployment each on a fixed pool named `gpu`, and the division that promises require, found plainly."""

from fractions import Fraction

from support.pools import FaultyReplay
from support.replicas import following
from support.world import World


def fair_division(capacity, wants):
    """The targets: pins in full, then one replica at a time in exact arithmetic. `wants` has a `Want` for each name."""
    free = {name: Fraction(str(amount)) for name, amount in capacity.items()}
    needs = {
        name: {r: Fraction(str(n)) for r, n in want.resources.items() if r in free} for name, want in wants.items()
    }
    steps = {
        name: max(n / (free[r] or 1) for r, n in needs[name].items()) / Fraction(wants[name].weight) for name in wants
    }
    counts = dict.fromkeys(wants, 0)
    for name in (pinned := [name for name, want in wants.items() if want.pinned]):
        counts[name] = wants[name].replicas
    free = {r: amount - sum(needs[name].get(r, 0) * counts[name] for name in pinned) for r, amount in free.items()}
    for most in (lambda want: min(want.minimum, want.replicas), lambda want: want.replicas):
        while open_to := [
            name
            for name, want in wants.items()
            if counts[name] < most(want) and all(need <= free[r] for r, need in needs[name].items())
        ]:
            name = min(open_to, key=lambda name: (-wants[name].priority, counts[name] * steps[name], steps[name], name))
            counts[name] += 1
            free = {r: amount - needs[name].get(r, 0) for r, amount in free.items()}
    return counts


class Fleet(World):
    """Each deployment is `api` of an app of its own, and wants one replica for each request."""

    def __init__(self, pool, **apps):
        super().__init__()
        self.replay, self.loads, self.running = FaultyReplay(), {}, {}
        if pool is not None:
            self.pool(**pool)
        for app, fields in apps.items():
            self.app(app, **fields)

    def pool(self, **fields):
        self.send("apply", spec={"pool": "gpu", **fields})

    def app(self, app, **fields):
        self.send("apply", spec=app_spec(app, **fields))

    def want(self, seconds=10, **loads):
        """Runs under those loads, and returns the targets of their apps."""
        self.loads |= loads
        self.run(seconds, self._report, step=5 if seconds > 10 else 1)
        return [next(reversed(self.scales(app)), {}).get("replicas") for app in loads]

    def scales(self, app, since=0):
        return self.sent(app=app, since=since)

    def conditions(self, app):
        return {each["type"]: each["message"] for each in self.replay.status(app)["conditions"]}

    def _report(self):
        self.running |= {each["app"]: each["replicas"] for each in self.sent()}
        for app, load in self.loads.items():
            self.send("metric", app=app, deployment="api", source="edge", ongoing=load)
            count = self.running.get(app, 0)
            self.send("scale.observed", app=app, deployment="api", replicas=count, ready=count)


def app_spec(app, **fields):
    spec = {"max_replicas": 20, "policy": following(), "pool": "gpu", "resources": {"gpu": 1}, **fields}
    return {"app": app, "deployments": {"api": spec}}
