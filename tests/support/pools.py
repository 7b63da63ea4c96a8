"""Two ways to test a pool named `gpu`: speak for its cloud by hand, or run it and an app on the simulated one."""

from collections import Counter
from itertools import count

from setpoint import Replay
from setpoint_adapters.simulated import Cloud, FaultProfile
from support.lockstep import Lockstep
from support.world import World

GPU = {"gpu": 1}
SMALL = {"resources": GPU, "price": 1.0}
DEAR = {"resources": GPU, "price": 2.0}
LARGE = {"resources": {"gpu": 8}, "price": 6.0}
SPOT = {"resources": GPU, "price": 0.3, "market": "spot"}


def pool_spec(node_types, **settings):
    return {"pool": "gpu", "max_instances": 100, "node_types": node_types, **settings}


class FaultyReplay(Replay):
    """It loses the messages between owners that `loses` picks, and can lose an owner's state as with Redis."""

    def __init__(self):
        super().__init__()
        self.loses = lambda message: False
        self._intercept()

    def restart(self):
        super().restart()
        self._intercept()

    def lose_state(self, name):
        self._driver.engine.recover(self._driver.engine.owner(name).accepted(), self._driver.engine.clock)

    def stored(self, name):
        return self._driver.engine.snapshot(name)

    def _intercept(self):
        fold = self._driver.engine.fold
        self._driver.engine.fold = lambda event, *at: (
            None if event.from_worker and self.loses(event) else fold(event, *at)
        )


class _Reading:
    def state(self):
        return self.replay.status("gpu")

    def pool_conditions(self):
        return {each["type"]: each["message"] for each in self.state()["conditions"]}


class Scripted(World, _Reading):
    """Each step is decided at once, takes a second, and is followed by a restart."""

    def __init__(self, node_types, **settings):
        super().__init__()
        self.replay = FaultyReplay()
        self._cloud_ids = (f"i-{number}" for number in count(1))
        self.pool(node_types, **settings)

    def step(self, kind, **fields):
        self.send(kind, pool="gpu", **fields)
        self.run(1)
        self.replay.restart()

    def pool(self, node_types, **settings):
        self.step("apply", spec=pool_spec(node_types, **settings))

    def demand(self, *bundles, requester="batch"):
        """Each is (resources, count), or (resources, count, market)."""
        written = [dict(zip(("resources", "count", "market"), each, strict=False)) for each in bundles]
        self.step("demand", requester=requester, bundles=written)

    def report(self, cloud_id, status, node_type="small", **fields):
        self.step("instance.status", cloud_id=cloud_id, node_type=node_type, status=status, **fields)

    def fail(self, node_type, launch=-1, code="NoCapacity", **fields):
        self.step("launch.failed", request_id=self.request(launch), node_type=node_type, code=code, **fields)

    def fill(self, launch=-1, status="running", **shape):
        """Delivers a launch, or only `shape` of it. Returns the cloud ids."""
        request_id, delivered = self.request(launch), []
        for node_type in Counter(shape or self.shapes()[launch]).elements():
            delivered.append(next(self._cloud_ids))
            self.report(delivered[-1], status, node_type, request_id=request_id)
        return delivered

    def request(self, launch=-1):
        return self.sent("instance.launch")[launch]["request_id"]

    def shapes(self):
        return [launch["shape"] for launch in self.sent("instance.launch")]

    def states(self):
        return self.state()["states"]

    def path(self, cloud_id):
        """Every state that an instance has been in."""
        instance = self.sent("instance.transition", cloud_id=cloud_id)[0]["instance"]
        return [move["to"] for move in self.sent("instance.transition", instance=instance)]

    def drained(self):
        return [command["cloud_id"] for command in self.sent("instance.drain")]

    def terminated(self):
        return [command["cloud_id"] for command in self.sent("instance.terminate")]

    def times(self, kind, **equal):
        return [command["ts"] - self.epoch for command in self.sent(kind, **equal)]

    def errors(self):
        return {(each["request_id"], each["node_type"]): each["count"] for each in self.state()["launch_errors"]}


class Hosted(Lockstep, _Reading):
    """The pool, and an app `shop` whose replicas take one GPU unless they say otherwise."""

    def __init__(self, node_types, profile=None, seed=0, **settings):
        super().__init__(Cloud(seed, profile or FaultProfile()))
        self.replay = FaultyReplay()
        self.deployments = {}
        self.fewest_ready = {}
        self.pool(node_types, **settings)

    def pool(self, node_types, **settings):
        self.apply(pool_spec(node_types, **settings))

    def deploy(self, replicas, name="api", **spec):
        """What `spec` leaves out stays as it was."""
        before = self.deployments.get(name, {"control": "replicas", "pool": "gpu", "resources": GPU})
        self.deployments[name] = before | spec | {"min_replicas": replicas, "max_replicas": replicas}
        self.apply({"app": "shop", "deployments": self.deployments})

    def wait(self, seconds, step=5):
        """Nothing may be overcommitted meanwhile. `fewest_ready` is of this wait."""
        self.fewest_ready = {name: self.ready(name) for name in self.deployments}
        self.run(seconds, self._watch, step)

    def instances(self):
        return self.cloud.instances(self.now)

    def fleet(self):
        return Counter(instance.node_type for instance in self.instances())

    def replicas(self, name="api"):
        return self.cloud.deployment("shop", name).live(self.now)

    def ready(self, name="api"):
        return self.cloud.deployment("shop", name).ready(self.now)

    def launched(self):
        return sum((Counter(launch.shape) for launch in self.sent("instance.launch")), Counter())

    def _watch(self):
        self.fewest_ready = {name: min(fewest, self.ready(name)) for name, fewest in self.fewest_ready.items()}
        for instance in self.instances():
            for name, used in self.cloud.used(instance, self.now).items():
                assert used <= instance.spec.resources.get(name, 0) + 1e-9, f"{instance} is overcommitted"
