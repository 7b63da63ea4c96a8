"""A pool of cloud instances: what it does with each event, and at each tick."""

from setpoint.core.claims import RESEND_S
from setpoint.core.pools import launches, limits, reports
from setpoint.core.pools.consolidation import abandon, consolidate
from setpoint.core.pools.edits import take_spec
from setpoint.core.pools.instances import Instance
from setpoint.core.pools.planner import Planner
from setpoint.core.pools.state import PoolState
from setpoint.core.pools.status import describe
from setpoint.core.pools.unused import drain_unused
from setpoint.core.turn import Turn
from setpoint_schemas import events
from setpoint_schemas.messages import ClaimPage
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.specs import PoolSpec

RECLAIM_S = (
    1.5 * RESEND_S
)  # For a pool that starts with instances, the time in which each replica's place is told again.


class Pool(PoolState, tag="pool"):
    def apply(self, spec: PoolSpec, now: float) -> None:
        take_spec(self, spec, now)
        self.deleting, self.gone, self.plan_at = False, False, now

    def delete(self, now: float) -> None:
        self.deleting = True

    def check(self, event: events.Event) -> None:
        """Raises `Refused` for an event that `fold` must not be given."""
        if isinstance(event, events.Demand) and not event.from_worker:
            self.demands.check(event)

    def fold(self, event: events.Event, now: float) -> bool:
        """Returns whether it calls for a tick. Repeated and outdated reports have been filtered out."""
        if isinstance(event, events.ObserveResult):
            self.sight.take(event, now)
            return False
        if not isinstance(event, events.Demand | ClaimPage):
            self.unanswered_since = None
        news = self._take(event, now)
        if news:
            self.plan_at = now
        return news or isinstance(event, ClaimPage)

    def decide(self, turn: Turn) -> None:
        """`turn` already carries the pool's name."""
        if self.recovering != turn.recovering:
            self.recovering, self.lost_state, self.plan_at = turn.recovering, True, turn.now
        self.idle_from = max(self.idle_from, turn.gap_at, self.resumed_at)
        if self.spec.mode == "shadow":
            self._shadow(turn)
        elif self.deleting:
            self._wind_up(turn)
        else:
            self._run(turn)
        self.tenants.settle(self.instances, turn.now)
        for page in self.tenants.waiting_pages() if self.deleting else ():
            self.tenants.explain(page, "it was deleted", blocked=True)
        self.tenants.answer(self.spec.pool, turn)
        self.instances.announce(turn)
        if turn.now < self.silent_from:
            turn.wake_at(self.silent_from)  # So that the stored status comes to say so.
        if self.deleting and not self.instances.unsent:
            self.gone = self.spec.mode == "shadow" or not (self.may_own_more or self._own())

    def status(self, now: float) -> PoolStatus:
        return describe(self, now)

    def _own(self) -> list[Instance]:
        """Those that Setpoint started, or has begun to stop."""
        return [it for it in self.instances if it.request_id is not None or it.cloud_id is None or not it.staying]

    def _take(self, event: events.Event, now: float) -> bool:
        match event:
            case events.InstanceStatus():
                return reports.take_status(self, event, now)
            case events.LaunchFailed():
                return reports.take_launch_failure(self, event, now)
            case events.TerminateFailed():
                return reports.take_terminate_failure(self, event, now)
            case events.CommandResult():
                return reports.take_result(self, event, now)
            case events.Inventory():
                return reports.take_inventory(self, event, now)
            case events.Demand():
                return self.demands.take(event, now)
            case ClaimPage():
                return self.tenants.take(event, self.instances, now)
        return False

    def _run(self, turn: Turn) -> None:
        may_shrink = not (turn.cautious or turn.recovering)
        changes = len(self.instances.unsent)
        launches.time_out(self, turn)
        limits.trim_queue(self, turn.now)
        if may_shrink:
            limits.enforce_limits(self, turn.now)
        self._plan(turn, changes)
        if may_shrink and not self.roll_call.silent(turn.now):
            limits.make_way(self, turn.now)
            drain_unused(self, turn)
            consolidate(self, turn)
        launches.launch(self, turn)
        launches.watch_deadlines(self, turn)
        turn.wake_at(self.plan_at)

    def _shadow(self, turn: Turn) -> None:
        """What it would launch stays queued."""
        if self.consolidation is not None:
            abandon(self, turn.now)
        changes = len(self.instances.unsent)
        limits.trim_queue(self, turn.now)
        self._plan(turn, changes)
        self.instances.unsent = []
        turn.wake_at(self.plan_at)

    def _wind_up(self, turn: Turn) -> None:
        launches.time_out(self, turn)
        for instance in self._own():
            self.instances.move(instance, "unwanted", "deleted", turn.now)
        launches.watch_deadlines(self, turn)

    def _plan(self, turn: Turn, changes_before: int) -> None:
        """If a plan is due, or this turn has moved an instance."""
        if turn.now < self.plan_at and len(self.instances.unsent) == changes_before:
            return
        self.plan_at = min(
            self.failures.next_change(turn.now),
            self.demands.expire(turn.gap_at, turn.now),
            self.tenants.expire(self.instances, turn.gap_at, turn.now),
        )
        reclaimed_at = self.created_at + RECLAIM_S
        inherited = (launches.inherited(self, instance) for instance in self.instances)
        if early := turn.now < reclaimed_at and (turn.recovering or any(inherited)):
            self.plan_at, self.idle_from = min(self.plan_at, reclaimed_at), max(self.idle_from, reclaimed_at)
        if not self.blind:
            Planner(self, turn.now).plan(seat_replicas=not early)
