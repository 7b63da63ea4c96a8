"""An app or a pool with what the engine keeps about it: the unit that is stored, and that fails alone."""

from math import inf

from msgspec import Struct, field, msgpack
from msgspec.structs import replace

from setpoint.core.apps.admission import MAX_CAUSES
from setpoint.core.apps.app import App
from setpoint.core.apps.status import app_status
from setpoint.core.base import stored_names
from setpoint.core.base.dedup import DEDUP_WINDOW_S, Deduplicator
from setpoint.core.base.effects import Effects, Fault
from setpoint.core.base.sentence import Sentence
from setpoint.core.base.tick_context import GAP_S, OwnerClock, TickContext
from setpoint.core.base.timing import on_grid
from setpoint.core.pools.fixed import FixedPool
from setpoint.core.pools.pool import Pool
from setpoint_schemas.accepted import AcceptedSpec, Manager
from setpoint_schemas.conditions import Condition
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Apply, Delete
from setpoint_schemas.messages import RESTATE_S, Tick
from setpoint_schemas.specs import AppSpec, FixedPoolSpec, Spec
from setpoint_schemas.status import Status

FORMAT = 1  # The version of all that a worker stores.
_RETRY_FAULT_S = 10.0
_RECHECK_BEHIND_S = 30.0
_MAX_UNPUBLISHED_CAUSES = 1000


class NewerFormat(Exception):
    """The state was stored by a later release, and this one would misread it."""


class Owner(Struct, rename=stored_names.OWNER):
    """An app or a pool, by name.

    An owner with no `state` is a tombstone, which for an hour keeps old events from reviving what was deleted.
    """

    name: str
    state: App | Pool | FixedPool | None = None
    due: float = inf
    as_of: float = 0.0  # The log's time when this owner was stored.
    applied_at: float = -inf  # When the last apply or delete first reached the log.
    accepted_at: float = 0.0
    unpublished_causes: list[str] | None = None  # The ids of the operators' events that the next tick will confirm.
    deduplicator: Deduplicator = field(default_factory=Deduplicator)
    clock: OwnerClock = field(default_factory=OwnerClock)
    fault: Condition | None = None
    behind_since: float | None = None  # While this is set, the owner's metrics are thinned out.
    managed_by: Manager | None = None
    left_grants: bool = False  # This tombstone was a fixed pool, whose last grants still stand.

    def check_sender(self, event: Apply | Delete) -> None:
        """Raises `Refused` unless the sender may change the spec. A manager may take over a spec that has none."""
        manager, sender = (each and each.name for each in (self.managed_by, event.managed_by))
        if self.state is None or event.force or manager == sender:
            return
        if manager is not None:
            raise Refused(f"{self.name} belongs to the {manager}; change that object, or use --force if it is gone")
        if isinstance(event, Delete):
            raise Refused(f"{self.name} does not belong to the {sender}")

    def apply(self, spec: Spec, now: float) -> None:
        if isinstance(spec, AppSpec):
            self.state = app = self.state if isinstance(self.state, App) else App(self.name)
            app.apply(spec, now)
        elif isinstance(spec, FixedPoolSpec):
            self.state = fixed = self.state if isinstance(self.state, FixedPool) else FixedPool(spec, now)
            fixed.apply(spec, now)
            if self.left_grants:
                fixed.inherits_until = now + RESTATE_S
        else:
            self.state = pool = self.state if isinstance(self.state, Pool) else Pool(spec, now)
            pool.apply(spec, now)
        self.left_grants = False

    def acknowledge(self, event_id: str | None, now: float) -> None:
        """Notes that an operator's event was accepted. The next tick publishes that in the specs topic."""
        earlier = (self.unpublished_causes or [])[1 - _MAX_UNPUBLISHED_CAUSES :]
        self.unpublished_causes = [*earlier, event_id] if event_id else earlier
        self.accepted_at = now

    def note_record(self, now: float) -> None:
        """Notes an event or a tick that came after the owner was due. A long silence before it was a gap in the log."""
        if now - max(self.due, self.clock.heard_at) > GAP_S:
            self.clock.gap_at = now
        self.clock.heard_at = now

    def decide(self, record: Tick, now: float, effects: Effects) -> None:
        """Adds this owner's part to a tick's effects, and sets `due`. A fault becomes a condition, and is retried."""
        if now - self.due > GAP_S:
            self.note_record(now)
            self.clock.late_at = now
            if isinstance(self.state, Pool):  # A pool's demands are written by workers, which were away.
                self.clock.gap_at = now
        self.behind_since = (self.behind_since or now) if record.behind and isinstance(self.state, App) else None
        tick = TickContext.begin(now, self.name, self.clock, effects, record.phased)
        if (causes := self.unpublished_causes) is not None:
            for first in range(0, len(causes) or 1, MAX_CAUSES):
                tick.publish_spec(replace(self.accepted(), causes=causes[first : first + MAX_CAUSES]))
            self.unpublished_causes = None
        try:
            self.due, self.fault = self._decide(tick), None
        except Exception as error:  # What the owner had already sent matches its state, so that still goes out.
            effects.faults.append(Fault(self.name, error))
            message = f"A fault in Setpoint stopped its decisions ({type(error).__name__}); see the worker's log."
            self.fault = Condition("DecisionFailed", self.fault.since if self.fault else now, message)
            self.due = now + _RETRY_FAULT_S

    def accepted(self) -> AcceptedSpec:
        """This owner's record in the specs topic, from which it is rebuilt if the store is lost."""
        state, record = self.state, AcceptedSpec(owner=self.name, ts=self.accepted_at, ordered_at=self.applied_at)
        if state is None:
            return record
        record = replace(record, managed_by=self.managed_by)
        if isinstance(state, Pool):
            return replace(record, pool=state.spec, deleting=state.deleting)
        if isinstance(state, FixedPool):
            return replace(record, fixed_pool=state.spec, deleting=state.gone)
        deployments = state.deployments
        retiring = {name: each.spec for name, each in deployments.items() if each.retiring and not state.deleting}
        staying = {name: each.spec for name, each in deployments.items() if name not in retiring}
        return replace(
            record,
            app=AppSpec(app=self.name, policy=state.policy, deployments=staying),
            retiring=AppSpec(app=self.name, deployments=retiring) if retiring else None,
            deleting=state.deleting,
            pins={name: each.resolver.pin for name, each in deployments.items() if each.resolver.pin},
            last_good={name: good for name, each in deployments.items() if (good := each.controller.last_good())},
        )

    def status(self, now: float | None = None, *, explained: bool = True) -> Status | None:
        """The status document as of `now`, or as of the time at which the owner was stored. A tombstone has none."""
        now = self.as_of if now is None else now
        if (state := self.state) is None:
            return None
        status = app_status(state, now, explained=explained) if isinstance(state, App) else state.status(now)
        own = [self.fault] if self.fault else []
        if self.behind_since is not None:
            message = "More events come than its worker can read, so only some of each source's reports count."
            own.append(Condition("WorkerBehind", self.behind_since, message))
        return replace(status, conditions=[*own, *status.conditions]) if own else status

    def _decide(self, tick: TickContext) -> float:
        """Returns when the owner is next due."""
        state = self.state
        if isinstance(state, App):
            if state.decide(tick) and not state.gone:
                tick.publish_spec(self.accepted())
        elif state is not None:
            tick = tick.for_pool()
            state.decide(tick)
        if state is None or state.gone:
            self.left_grants |= isinstance(state, FixedPool) and bool(state.shares.by_name)
            self.state, self.accepted_at = None, tick.now
            tick.publish_spec(self.accepted())
            return tick.now + DEDUP_WINDOW_S
        if self.behind_since is not None:  # Only a tick ends the thinning.
            tick.requeue_at(tick.now + _RECHECK_BEHIND_S)
        return tick.now if tick.due <= tick.now else on_grid(tick.due)


_encode = msgpack.Encoder(enc_hook=Sentence.__str__).encode
_decode = msgpack.Decoder(Owner).decode


def dump(owner: Owner) -> bytes:
    """An owner as it is stored: the number of the format in one byte, then MessagePack."""
    return bytes([FORMAT]) + _encode(owner)


def load(data: bytes) -> Owner:
    if data and data[0] > FORMAT:
        raise NewerFormat(f"the state is in format {data[0]}, and this release reads up to {FORMAT}; upgrade it")
    return _decode(memoryview(data)[1:])
