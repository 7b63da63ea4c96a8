"""A pool of cloud instances: what it does with each event, and at each tick."""

from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.budgets.explanation import Explainer
from setpoint.core.pools.instances import launches, limits, reports
from setpoint.core.pools.instances.scale_down import scale_down
from setpoint.core.pools.scheduling.clearance import make_room
from setpoint.core.pools.scheduling.consolidation import abandon, consolidate
from setpoint.core.pools.scheduling.faulty import replace_faulty
from setpoint.core.pools.scheduling.priorities import capacity_of, limit_lower_priorities
from setpoint.core.pools.scheduling.scheduler import Scheduler
from setpoint.core.pools.spec_changes import apply_spec
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance
from setpoint.core.pools.status import describe
from setpoint_schemas import events
from setpoint_schemas.messages import RESTATE_S, BudgetRequest, ClaimPage
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.specs import PoolSpec


class Pool(PoolState, tag="pool"):
    def apply(self, spec: PoolSpec, now: float) -> None:
        self.shares.rules_changed |= spec != self.spec
        apply_spec(self, spec, now)
        self.deleting, self.gone, self.schedule_at = False, False, now

    def delete(self, now: float) -> None:
        self.deleting = True

    def check(self, event: events.Event) -> None:
        """Raises `Refused` for an event that `fold` must not be given."""
        if isinstance(event, events.Demand) and not event.from_worker:
            self.demands.check(event)

    def fold(self, event: events.Event, now: float) -> bool:
        """Records an event that is neither repeated nor outdated, and returns whether a tick is needed."""
        if isinstance(event, events.ObserveResult):
            self.observe_error.record(event, now)
            return False
        if isinstance(event, BudgetRequest):
            return self.shares.record(event, now)
        if not isinstance(event, events.Demand | ClaimPage):
            self.unanswered_since = None
        news = self._record(event, now)
        if news:
            self.schedule_at = now
        return news or isinstance(event, ClaimPage)

    def decide(self, tick: PoolTick) -> None:
        """Sends the commands and messages that are due."""
        if self.recovering != tick.recovering:
            self.recovering, self.lost_state, self.schedule_at = tick.recovering, True, tick.now
        self.idle_from = max(self.idle_from, tick.gap_at, self.resumed_at)
        if self.spec.mode == "shadow":
            self._shadow(tick)
        elif self.deleting:
            self._tear_down(tick)
        else:
            self._run(tick)
        self.placements.follow_instances(self.instances, tick.now)
        for page in self.placements.waiting_pages() if self.deleting else ():
            self.placements.explain(page, "it was deleted", blocked=True)
        self.placements.answer(self.spec.pool, tick)
        self._answer_budgets(tick)
        self.instances.send_transitions(tick)
        if tick.now < self.actuator.silent_at:
            tick.requeue_at(self.actuator.silent_at)  # The stored status must come to show the silence.
        if self.deleting and not self.instances.unsent:
            self.gone = self.spec.mode == "shadow" or not (self.may_own_more or self._own_instances())

    def status(self, now: float) -> PoolStatus:
        return describe(self, now)

    def _own_instances(self) -> list[Instance]:
        """The instances that Setpoint started, or has begun to stop."""
        return [it for it in self.instances if it.request_id is not None or it.cloud_id is None or not it.staying]

    def _record(self, event: events.Event, now: float) -> bool:
        match event:
            case events.InstanceStatus():
                return reports.record_status(self, event, now)
            case events.LaunchFailed():
                return reports.record_launch_failure(self, event, now)
            case events.TerminateFailed():
                return reports.record_terminate_failure(self, event, now)
            case events.CommandResult():
                return reports.record_result(self, event, now)
            case events.Inventory():
                return reports.record_inventory(self, event, now)
            case events.Demand():
                return self.demands.record(event, now)
            case ClaimPage():
                return self.placements.record(event, self.instances, now)
        return False

    def _run(self, tick: PoolTick) -> None:
        may_shrink = not (tick.in_grace_period or tick.recovering)
        changes = len(self.instances.unsent)
        launches.time_out(self, tick)
        limits.trim_queue(self, tick.now)
        if may_shrink:
            limits.enforce_limits(self, tick.now)
        self._schedule(tick, changes)
        if may_shrink and not self.actuator.stopped_reporting(tick.now):
            limits.drain_removed_types(self, tick.now)
            replace_faulty(self, tick.now)
            scale_down(self, tick)
            make_room(self, tick)
            consolidate(self, tick)
        launches.launch(self, tick)
        launches.watch_deadlines(self, tick)
        tick.requeue_at(self.schedule_at)

    def _answer_budgets(self, tick: PoolTick) -> None:
        if tick.now >= self.shares.divide_at:
            may_limit = self.spec.mode == "active" and not (self.deleting or self.awaiting_inventory)
            limit_lower_priorities(self, may_limit, tick.now)
        explainer = Explainer(self.shares, capacity_of(self) if self.shares.have_priorities else {})
        self.shares.answer(
            self.spec.pool, "elastic", lambda name: f"it is at its limits, and {explainer.cause_of(name)}", tick
        )

    def _shadow(self, tick: PoolTick) -> None:
        """Schedules without sending commands, so that what the pool would launch stays queued."""
        if self.consolidation is not None:
            abandon(self, tick.now)
        changes = len(self.instances.unsent)
        limits.trim_queue(self, tick.now)
        self._schedule(tick, changes)
        self.instances.unsent = []
        tick.requeue_at(self.schedule_at)

    def _tear_down(self, tick: PoolTick) -> None:
        launches.time_out(self, tick)
        for instance in self._own_instances():
            self.instances.move(instance, "unwanted", "deleted", tick.now)
        launches.watch_deadlines(self, tick)

    def _schedule(self, tick: PoolTick, changes_before: int) -> None:
        """Runs the scheduler if a pass is due, or if this tick has moved an instance."""
        if tick.now < self.schedule_at and len(self.instances.unsent) == changes_before:
            return
        self.schedule_at = min(
            self.backoff.next_change(tick.now),
            self.demands.expire(tick.gap_at, tick.now),
            self.placements.expire(self.instances, tick.gap_at, tick.now),
        )
        restated_at = self.created_at + RESTATE_S
        inherited = (launches.inherited(self, instance) for instance in self.instances)
        if early := tick.now < restated_at and (tick.recovering or any(inherited)):
            self.schedule_at, self.idle_from = min(self.schedule_at, restated_at), max(self.idle_from, restated_at)
        self.shares.divide_at = tick.now
        if not self.awaiting_inventory:
            Scheduler(self, tick.now).schedule(place_replicas=not early)
