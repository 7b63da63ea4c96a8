"""`Replay` with a clock and a memory of its commands, for tests that tell a story second by second."""

import msgspec

from setpoint import Replay

EPOCH = 1_800_000_000.0  # Friday 2027-01-15 08:00 UTC


class World:
    """One app, `shop`, whose deployment is `api` unless another is named.

    With `obeys`, a platform reports each target as running and ready, a second later and every ten after.
    """

    def __init__(self, obeys=False, epoch=EPOCH, **options):
        self.replay = Replay(**options)
        self.epoch = epoch
        self.t = 0.0
        self.commands = []
        self.obeys = obeys
        self._reported = {}

    def send(self, kind, /, **fields):
        self._keep(self.replay.send({"type": kind, "ts": self.epoch + self.t, **fields}))

    def tell(self, kind, /, deployment="api", **fields):
        self.send(kind, app="shop", deployment=deployment, **fields)

    def deploy(self, **spec):
        self.apply(api=spec)

    def apply(self, policy=None, **deployments):
        self.send("apply", spec={"app": "shop", "policy": policy, "deployments": deployments})

    def metric(self, source="edge", **fields):
        self.tell("metric", source=source, **fields)

    def traffic(self, level, source="edge", **fields):
        """Reports `level` as a load and as a rate, so that every policy sees it."""
        key = (source, fields.get("deployment"))
        then, total = self._reported.get(key, (self.t, 0))
        total += level * (self.t - then)
        self._reported[key] = (self.t, total)
        self.metric(source, ongoing=level, requests=total, **fields)

    def run(self, seconds, each=None, step=1):
        end = self.t + seconds
        while self.t < end:
            if self.obeys:
                self._observe()
            if each:
                each()
            self._keep(self.replay.advance(self.epoch + self.t))
            self.t += step

    def steady(self, seconds, level, step=1):
        self.run(seconds, lambda: self.traffic(level), step)

    def sent(self, kind="scale", since=0, **equal):
        chosen = [each for each in self.commands if each["type"] == kind and each["ts"] >= self.epoch + since]
        return [each for each in chosen if equal.items() <= each.items()]

    def changes(self, deployment="api", since=0):
        """(seconds, replicas) for each `scale`."""
        return [(each["ts"] - self.epoch, each["replicas"]) for each in self.sent(since=since, deployment=deployment)]

    def targets(self, deployment="api", since=0):
        return [replicas for _, replicas in self.changes(deployment, since)]

    def target(self, deployment="api"):
        return next(reversed(self.targets(deployment)), None)

    def status(self, deployment="api"):
        return self.replay.status("shop")["deployments"][deployment]

    def conditions(self, deployment="api"):
        return {each["type"]: each["message"] for each in self.status(deployment)["conditions"]}

    def _observe(self):
        for deployment, target in {each["deployment"]: each["replicas"] for each in self.sent()}.items():
            at, last = self._reported.get(deployment, (0, None))
            if last != target or self.t - at >= 10:
                self._reported[deployment] = (self.t, target)
                self.tell("scale.observed", deployment, replicas=target, ready=target)

    def _keep(self, commands):
        self.commands += msgspec.to_builtins(commands)
