"""A fixed pool: a capacity that is divided among deployments, and never promised twice.

A grant that is lowered stays reserved until its deployment confirms the lower one, and grants rise only into room that
is not reserved. So whichever messages are lost or late, the targets together fit in the capacity.
"""

from math import inf

from msgspec import Struct, field

from setpoint.core.base.actuator_health import ActuatorHealth, ObserveError
from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.budgets.division import counted_shape, room_left
from setpoint.core.pools.budgets.explanation import Explainer
from setpoint.core.pools.budgets.shares import Shares
from setpoint.core.pools.packing.resources import Amounts, amounts
from setpoint_schemas import events
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.errors import Refused
from setpoint_schemas.messages import RESTATE_S, BudgetRequest
from setpoint_schemas.pool_status import PoolFact, PoolGoal, PoolStatus
from setpoint_schemas.specs import FixedPoolSpec

_UNREPORTED = "no actuator has reported the capacity of the pool's Nodes"
_RECOUNTING = "a deployment has joined or left, and the actuator has yet to count its Pods accordingly"
_RECOUNT_S = 30.0  # Actuators report at least this often.
_RESTATING = "state was lost, and deployments have yet to repeat what they hold"
_INHERITING = "the pool was deleted and applied again, and deployments have yet to repeat what they hold"


class FixedPool(Struct, tag="fixed_pool"):
    spec: FixedPoolSpec
    created_at: float  # Or when the selector last changed.
    gone: bool = False
    shares: Shares = field(default_factory=Shares)
    observed: dict[str, float] = {}
    observed_at: float | None = None
    observe_error: ObserveError = field(default_factory=ObserveError)
    frozen: str | None = None  # Why every grant stands as it is, if so.
    recount_until: float = -inf  # Until then, or the next report, `observed` may take the wrong Pods for the pool's.
    inherits_until: float = -inf  # Until then, deployments may hold a deleted predecessor's grants unannounced.

    @property
    def capacity(self) -> Amounts:
        """What there is of each resource that the pool counts. A resource of which none is left still counts."""
        spec = self.spec
        if spec.node_selector is None or self.observed_at is None:
            resources = spec.capacity
        else:
            bounded = {name: min(most, self.observed.get(name, 0.0)) for name, most in spec.capacity.items()}
            resources = bounded or self.observed
        return dict.fromkeys(sorted(resources), 0) | amounts(resources)

    def apply(self, spec: FixedPoolSpec, now: float) -> None:
        if spec.node_selector != self.spec.node_selector:
            self.observed, self.observed_at, self.observe_error, self.created_at = {}, None, ObserveError(), now
        self.shares.rules_changed |= spec != self.spec
        self.spec, self.gone, self.shares.divide_at = spec, False, now

    def delete(self, now: float) -> None:
        self.gone = True

    def check(self, event: events.Event) -> None:
        if isinstance(event, events.Demand) and not event.from_worker:
            raise Refused(f"pool: {self.spec.pool} is a fixed pool, which only deployments can ask for room")

    def fold(self, event: events.Event, now: float) -> bool:
        """Records an event that is neither repeated nor outdated, and returns whether a tick is needed."""
        match event:
            case BudgetRequest():
                return self._record_request(event, now)
            case events.CapacityObserved() if self.spec.node_selector is not None:
                return self._record_capacity(event, now)
            case events.ObserveResult():
                self.observe_error.record(event, now)
        return False

    def decide(self, tick: PoolTick) -> None:
        if self.gone:
            return
        shares, capacity, frozen = self.shares, self.capacity, self._why_frozen(tick)
        if tick.now >= shares.divide_at or frozen != self.frozen:
            wanted = {name: it.wanted for name, it in shares.by_name.items() if counted_shape(it.want, capacity).needs}
            shares.divide(capacity, wanted, tick.now)
            self.frozen, shares.holdings_changed = frozen, True
        if shares.holdings_changed:
            shares.holdings_changed = False
            self._grant(capacity, tick.now)
        shares.answer(self.spec.pool, "fixed", Explainer(shares, capacity, frozen).cause_of, tick)
        if tick.now < (silent_at := self._actuator.silent_at):
            tick.requeue_at(silent_at)  # The stored status must come to show the silence.

    def status(self, now: float) -> PoolStatus:
        explainer, shares = Explainer(self.shares, self.capacity, self.frozen), self.shares.by_name.values()
        division = explainer.division(fixed=True, shadow=self.spec.mode == "shadow")
        return PoolStatus(
            pool=self.spec.pool,
            as_of=now,
            mode=self.spec.mode,
            deleting=self.gone,
            goal=PoolGoal(
                demand=division.wanted,
                unmet=explainer.resources_of((it, max(it.wanted - it.entitled, 0)) for it in shares),
                replicas=sum(it.wanted for it in shares),
                waiting_replicas=sum(max(it.wanted - it.held, 0) for it in shares),
                instances=0,
                hourly_cost=0.0,
                max_instances=0,
                max_hourly_cost=None,
            ),
            fact=PoolFact(
                instances=None,
                running=None,
                hourly_cost=None,
                capacity=division.capacity,
                used=explainer.resources_of((it, it.held) for it in shares),
                observed_at=self.observed_at,
            ),
            states={},
            node_types={},
            instances=[],
            cloud_ids={},
            would_launch={},
            backoffs=[],
            launch_errors=[],
            conditions=self._conditions(now),
            waiting=[Wait(f"{self.frozen}: every grant stands")] if self.frozen else [],
            division=division,
        )

    @property
    def _actuator(self) -> ActuatorHealth:
        return ActuatorHealth(self.observed_at, None if self.spec.node_selector is None else self.created_at)

    def _conditions(self, now: float) -> list[Condition]:
        conditions = self.observe_error.conditions()
        if self._actuator.silent(now):
            message = "No actuator reports what its Nodes offer, so the last figures stand. Is the actuator running?"
            conditions.append(self._actuator.condition(message))
        return conditions

    def _record_request(self, request: BudgetRequest, now: float) -> bool:
        members = len(self.shares.by_name)
        new = self.shares.record(request, now)
        if self.spec.node_selector is not None and len(self.shares.by_name) != members:
            self.recount_until = now + _RECOUNT_S
        return new

    def _record_capacity(self, report: events.CapacityObserved, now: float) -> bool:
        before, unheard = self.capacity, self.observed_at is None or self._actuator.silent(now)
        needed = {name for share in self.shares.by_name.values() for name in share.want.resources}
        self.observed = dict.fromkeys(sorted(needed & self.observed.keys()), 0.0) | report.capacity
        self.observed_at, self.recount_until = now, -inf
        if changed := self.capacity != before:
            self.shares.divide_at = now
        return changed or unheard or self.frozen == _RECOUNTING

    def _why_frozen(self, tick: PoolTick) -> str | None:
        if self.spec.node_selector is not None and self.observed_at is None:
            return _UNREPORTED
        if tick.now < self.recount_until:
            tick.requeue_at(self.recount_until)
            return _RECOUNTING
        if tick.now < self.inherits_until:
            tick.requeue_at(self.inherits_until)
            return _INHERITING
        if not tick.recovering:
            return None
        if tick.now < (restated_at := max(self.created_at, tick.gap_at) + RESTATE_S):
            tick.requeue_at(restated_at)
            return _RESTATING
        return _RESTATING if any(share.want.replicas is None for share in self.shares.by_name.values()) else None

    def _grant(self, capacity: Amounts, now: float) -> None:
        """Lowers grants at once, and raises them as far as room has been given back."""
        shares, rising = self.shares, []
        for name, share in shares.by_name.items():
            if self.spec.mode == "shadow":
                shares.grant(name, None, False, now)
            elif self.frozen or not counted_shape(share.want, capacity).needs:
                shares.hold(name, now)
            elif share.due > share.reserved:
                rising.append(name)
            else:
                shares.grant(name, share.due, False, now)
        if rising:
            self._raise(rising, capacity, now)

    def _raise(self, rising: list[str], capacity: Amounts, now: float) -> None:
        """A pin, or what was running before, uses room that is not reserved. Only its own holder is granted that."""
        shares = self.shares.by_name
        unreserved = room_left(capacity, ((it.want, it.reserved) for it in shares.values()))
        beyond = ((it.want, it.held - it.reserved) for it in shares.values() if it.held > it.reserved)
        unused = room_left(unreserved, beyond)
        for name in sorted(rising, key=lambda name: -shares[name].want.priority):
            share = shares[name]
            shape, due, used = counted_shape(share.want, capacity), share.due, max(share.reserved, share.held)
            count = min(due, share.reserved + shape.times_in(unreserved, due), used + shape.times_in(unused, due))
            shape.add_to(unreserved, share.reserved - count)
            shape.add_to(unused, min(used - count, 0))
            self.shares.grant(name, count, count < due, now)
