"""An app or a pool with its book-keeping: the unit that is stored, and that fails alone."""

from math import inf

from msgspec import Struct, field, msgpack
from msgspec.structs import replace

from setpoint.core.apps.app import App
from setpoint.core.apps.status import app_status
from setpoint.core.base.dedup import DEDUP_WINDOW_S, Deduplicator
from setpoint.core.base.effects import Effects, Fault
from setpoint.core.base.tick_context import GAP_S, OwnerClock, TickContext
from setpoint.core.base.timing import on_grid
from setpoint.core.engine.record_size import MAX_CAUSES
from setpoint.core.pools.pool import Pool
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.conditions import Condition
from setpoint_schemas.specs import AppSpec, Spec
from setpoint_schemas.status import Status, TrendPoint

FORMAT = 1
_RETRY_FAULT_S = 10.0


class NewerFormat(Exception):
    """The state was stored by a later release, and this one would misread it."""


class Owner(Struct):
    """With no `subject` it is a tombstone, which for an hour keeps old events from reviving what was deleted."""

    name: str
    subject: App | Pool | None = None
    due: float = inf
    as_of: float = 0.0
    ordered_at: float = -inf
    accepted_at: float = 0.0
    unannounced: list[str] | None = None
    ledger: Deduplicator = field(default_factory=Deduplicator)
    pace: OwnerClock = field(default_factory=OwnerClock)
    fault: Condition | None = None

    def apply(self, spec: Spec, now: float) -> None:
        if isinstance(spec, AppSpec):
            self.subject = app = self.subject if isinstance(self.subject, App) else App(self.name)
            app.apply(spec, now)
        else:
            self.subject = pool = self.subject if isinstance(self.subject, Pool) else Pool(spec, now)
            pool.apply(spec, now)

    def acknowledge(self, cause: str | None, now: float) -> None:
        """An operator's event was accepted, which the next tick makes known."""
        self.unannounced = [*(self.unannounced or ())[-999:], *([cause] if cause else ())]
        self.accepted_at = now

    def decide(self, now: float, effects: Effects) -> None:
        if now - self.due > GAP_S:
            self.pace.gap_at = now
        tick = TickContext(now, self.name, self.pace, effects, len(effects.commands))
        if self.unannounced is not None:
            for first in range(0, len(self.unannounced) or 1, MAX_CAUSES):
                tick.publish_spec(replace(self.accepted(), causes=self.unannounced[first : first + MAX_CAUSES]))
            self.unannounced = None
        try:
            self.due, self.fault = self._decide(tick), None
        except Exception as error:  # What it had already sent matches its state, so that still goes out.
            effects.faults.append(Fault(self.name, error))
            message = f"A fault in Setpoint stopped its decisions ({type(error).__name__}); see the worker's log."
            self.fault = Condition("DecisionFailed", self.fault.since if self.fault else now, message)
            self.due = now + _RETRY_FAULT_S

    def accepted(self) -> AcceptedSpec:
        subject, record = self.subject, AcceptedSpec(owner=self.name, ts=self.accepted_at, ordered_at=self.ordered_at)
        if subject is None:
            return record
        if isinstance(subject, Pool):
            return replace(record, pool=subject.spec, deleting=subject.deleting)
        deployments = subject.deployments
        leaving = {name: each.spec for name, each in deployments.items() if each.retiring and not subject.deleting}
        staying = {name: each.spec for name, each in deployments.items() if name not in leaving}
        return replace(
            record,
            app=AppSpec(app=self.name, policy=subject.policy, deployments=staying),
            retiring=AppSpec(app=self.name, deployments=leaving) if leaving else None,
            deleting=subject.deleting,
            pins={name: each.goal.pin for name, each in deployments.items() if each.goal.pin},
            last_good={name: good for name, each in deployments.items() if (good := each.control.last_good())},
        )

    def status(self, now: float | None = None) -> Status | None:
        """By default, as of the time at which it was stored."""
        now = self.as_of if now is None else now
        if (subject := self.subject) is None:
            return None
        status = app_status(subject, now) if isinstance(subject, App) else subject.status(now)
        return replace(status, conditions=[self.fault, *status.conditions]) if self.fault else status

    def trend(self, deployment: str) -> list[TrendPoint]:
        found = self.subject.deployments.get(deployment) if isinstance(self.subject, App) else None
        return found.trend.points() if found else []

    def _decide(self, tick: TickContext) -> float:
        subject = self.subject
        if isinstance(subject, App):
            if subject.decide(tick) and not subject.gone:
                tick.publish_spec(self.accepted())
        elif subject is not None:
            tick = tick.for_pool()
            subject.decide(tick)
        if subject is None or subject.gone:
            self.subject, self.accepted_at = None, tick.now
            tick.publish_spec(self.accepted())
            return tick.now + DEDUP_WINDOW_S
        return tick.now if tick.due <= tick.now else on_grid(tick.due)


_decode = msgpack.Decoder(Owner).decode


def dump(owner: Owner) -> bytes:
    return bytes([FORMAT]) + msgpack.encode(owner)


def load(data: bytes) -> Owner:
    if data and data[0] > FORMAT:
        raise NewerFormat(f"the state is in format {data[0]}, and this release reads up to {FORMAT}; upgrade it")
    return _decode(memoryview(data)[1:])
