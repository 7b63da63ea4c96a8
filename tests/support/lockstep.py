"""`Replay` and the simulated cloud, joined as an actuator would join them, but with no event loop."""

from contextlib import suppress

from msgspec.structs import replace

from setpoint import Replay
from setpoint.actuators.observers import REPORT_EVERY_S
from setpoint_adapters.simulated import Cloud
from setpoint_schemas.commands import ConfigUpdate
from setpoint_schemas.events import CommandResult, ConfigObserved, Inventory
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import WatchedDeployment, WatchedPool
from support.world import EPOCH


class Lockstep:
    """Each step carries out what is waiting, reports what changed (all of it every ten seconds), and runs the ticks.

    A command whose reply was lost is tried at each step until it expires. While `down`, nothing is done or reported.
    """

    def __init__(self, cloud=None, **options):
        self.cloud = cloud or Cloud()
        self.replay = Replay(**options)
        self.now = EPOCH
        self.commands = []
        self.down = False
        self._waiting = []
        self._watched = {}
        self._facts = {}
        self._all_due = EPOCH

    def apply(self, spec):
        self.send("apply", spec=spec)
        if "pool" in spec:
            self._watched[spec["pool"]] = WatchedPool(spec["pool"])
        for name, each in spec.get("deployments", {}).items():
            control, has_config = each.get("control", "count"), bool(each.get("config"))
            self._watched[spec["app"], name] = WatchedDeployment(spec["app"], name, {}, control, has_config)

    def send(self, kind, **fields):
        self._keep(self.replay.send({"type": kind, "ts": self.now, **fields}))

    def run(self, seconds, each=None, step=1):
        end = self.now + seconds
        while self.now < end:
            if not self.down:
                for event in [*self._carry_out(), *self._report()]:
                    self._keep(self.replay.send(event))
            if each:
                each()
            self._keep(self.replay.advance(self.now))
            self.now += step

    def sent(self, kind):
        return [command for command in self.commands if command.type == kind]

    def _keep(self, commands):
        self.commands += commands
        self._waiting += commands

    def _carry_out(self):
        events, unanswered = [], []
        for command in (each for each in self._waiting if each.expires >= self.now):
            unanswered.append(command)
            with suppress(Unreachable):
                events += self.cloud.carry_out(command, self.now)
                unanswered.pop()
                if isinstance(command, ConfigUpdate):
                    about = {"app": command.app, "deployment": command.deployment}
                    events.append(CommandResult(ts=self.now, command=command.id, **about))
        self._waiting = unanswered
        return events

    def _report(self):
        if everything := self.now >= self._all_due:
            self._all_due = self.now + REPORT_EVERY_S
        for key, watched in self._watched.items():
            seen = self.cloud.observe(watched, self.now)
            known, self._facts[key] = self._facts.get(key, []), [replace(each, ts=0) for each in seen.reports]
            for report, fact in zip(seen.reports, self._facts[key], strict=True):
                if everything or isinstance(report, ConfigObserved) or fact not in known:
                    yield report
            if everything and seen.inventory is not None:
                about = {"pool": key} if isinstance(key, str) else {"app": key[0], "deployment": key[1]}
                yield Inventory(ts=self.now, ids=list(seen.inventory), **about)
