"""A `World` whose platform starts and stops managed replicas as it is told."""

import heapq
from itertools import count

import msgspec

from setpoint_schemas.accepted import AcceptedSpec
from support.world import World

BOOT_S = 10
DRAIN_S = 2


def following(**fields):
    """A policy of one replica for each unit of the latest load."""
    delays = {"upscale_delay_s": 0, "downscale_delay_s": 0, "look_back_period_s": 0}
    return {"type": "ray", "target_ongoing_requests": 1, **delays, **fields}


class ReplicaWorld(World):
    """Replicas of a version in `broken` fail as they boot, and those of one in `hanging` never finish booting."""

    def __init__(self, broken=(), hanging=(), **options):
        super().__init__(**options)
        self.broken, self.hanging = set(broken), set(hanging)
        self.live = {}  # Each one's `replica.start`, with its `status`.
        self.most_live, self.least_ready = 0, 0
        self._reports = []
        self._order = count()

    def manage(self, replicas=None, version="v1", **spec):
        """Applies a deployment of that many replicas, or else one that follows its load."""
        if replicas is None:
            size = {"max_replicas": 20, "policy": following()}
        else:
            size = {"min_replicas": replicas, "max_replicas": replicas}
        self.deploy(**{"control": "replicas", "version": version, **size, **spec})

    def run(self, seconds, each=None, step=1):
        def second():
            while self._reports and self._reports[0][0] <= self.t:
                _, _, name, status = heapq.heappop(self._reports)
                if name in self.live and (status == "stopped" or self.live[name]["status"] != "stopping"):
                    self.report(name, status)
            if each:
                each()

        super().run(seconds, second, step)

    def report(self, name, status, **fields):
        known = self.live.setdefault(name, {"replica": name, "status": status, "version": None, "ordinal": None})
        known |= fields
        self.tell("replica.status", replica=name, status=status, **_described(known))
        if status in ("stopped", "failed"):
            del self.live[name]
        elif known["status"] != "stopping":
            known["status"] = status
        self._measure()

    def inventory(self):
        self.tell("inventory", ids=list(self.live))

    def report_all(self):
        """As an actuator does every half minute."""
        for name, replica in list(self.live.items()):
            self.report(name, "unready" if replica["status"] == "stopping" else replica["status"])
        self.inventory()

    def lose_state(self):
        """All that is left is the record on the specs topic."""
        record = msgspec.json.encode(self.replay._driver.engine.owner("shop").accepted())
        self.replay._driver.engine = type(self.replay._driver.engine)()
        self.replay._driver.engine.recover(msgspec.json.decode(record, type=AcceptedSpec), self.epoch + self.t)

    def mark(self):
        """Starts `most_live` and `least_ready` afresh, and returns the time."""
        self.most_live, self.least_ready = len(self.live), self.replicas("status").count("ready")
        return self.t

    def replicas(self, field):
        """That field of each live replica, in order of ordinal."""
        return [replica[field] for replica in sorted(self.live.values(), key=lambda each: each["ordinal"] or 0)]

    def at(self, ordinal):
        [name] = [name for name, replica in self.live.items() if replica["ordinal"] == ordinal]
        return name

    def starts(self, field, since=0, **equal):
        return [command[field] for command in self.sent("replica.start", since, **equal)]

    def stops(self, field, since=0, **equal):
        return [command[field] for command in self.sent("replica.stop", since, **equal)]

    def _keep(self, commands):
        first = len(self.commands)
        super()._keep(commands)
        for command in self.commands[first:]:
            self._obey(command)

    def _obey(self, command):
        name = command.get("replica")
        if command["type"] == "replica.start":
            assert command["ordinal"] not in self.replicas("ordinal"), "two live replicas share an ordinal"
            self.live[name] = command | {"status": "starting"}
            self._later(1, name, "starting")
            if command["version"] not in self.hanging:
                self._later(BOOT_S, name, "failed" if command["version"] in self.broken else "ready")
        elif command["type"] == "replica.stop" and name in self.live:
            self.live[name]["status"] = "stopping"
            self._later(DRAIN_S, name, "stopped")
        self._measure()

    def _later(self, delay, name, status):
        heapq.heappush(self._reports, (self.t + delay, next(self._order), name, status))

    def _measure(self):
        self.most_live = max(self.most_live, len(self.live))
        self.least_ready = min(self.least_ready, self.replicas("status").count("ready"))


def _described(replica):
    fields = ("version", "ordinal", "deletion_cost", "placement")
    return {field: replica[field] for field in fields if replica.get(field) not in (None, [])}
