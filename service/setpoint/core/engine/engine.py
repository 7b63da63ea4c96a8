"""The engine: events fold into their owners, and only ticks decide."""

from collections import Counter
from collections.abc import KeysView

from msgspec.structs import replace

from setpoint.core.apps.admission import check_update, validate_spec
from setpoint.core.apps.app import App
from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.base.effects import Effects
from setpoint.core.engine.owner import Owner, dump, load
from setpoint.core.engine.timers import Timers
from setpoint.core.engine.unaddressed import reply_to
from setpoint.core.pools.fixed import FixedPool
from setpoint.core.pools.pool import Pool
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Apply, Delete, Demand, Event, Metric, Pin, RolloutRetry
from setpoint_schemas.messages import BudgetGrant, PolicyAnswer, Tick
from setpoint_schemas.specs import AppSpec, FixedPoolSpec, Spec
from setpoint_schemas.status import Status
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import MAX_AHEAD_S

RECOVERY_S = 300.0
MAX_TICK_BYTES = 1024 * 1024
ROUTINE_TICK = Tick(ts=0.0, phased=True, budgets=True)

# Somebody waits for a request to take effect, so one with a wrong name is refused. A report with one is only counted.
_REQUESTS = (Delete, Pin, RolloutRetry, Demand)


class Engine:
    """The owners of one partition. The engine's clock is the log's, and never runs backwards."""

    def __init__(self) -> None:
        self.clock = 0.0
        self.urgent = False  # Whether more than routine work is due.
        self.dropped: Counter[str] = Counter()  # The events that changed nothing, by cause.
        self._owners: dict[str, Owner] = {}
        self._timers = Timers()
        self._replies: list[Event] = []  # To messages that reached nobody. Their senders repeat, so none is stored.

    def __contains__(self, name: str) -> bool:
        return name in self._owners

    def owner(self, name: str) -> Owner | None:
        return self._owners.get(name)

    def names(self) -> KeysView[str]:
        """A live view of the owners' names, tombstones included."""
        return self._owners.keys()

    def check(self, event: Event, at: float) -> None:
        """Raises what `fold` would, and changes nothing."""
        _check_time(event, at)
        if isinstance(event, Apply | Delete) and (known := self._owners.get(event.owner)):
            known.check_sender(event)
        if isinstance(event, Apply):
            self._checked_spec(event)
        elif isinstance(event, _REQUESTS):
            self._addressee(event)

    def fold(self, event: Event, at: float, first_at: float | None = None) -> None:
        """Records an event in its owner, or raises `Refused`.

        `at` is the event's append time, and `first_at` that of the original if the event was forwarded.
        """
        if event.ts > at + MAX_AHEAD_S:
            _check_time(event, at)
        now = at if at > self.clock else self.clock
        if type(event) is Metric:
            self._fold_metric(event, now if first_at is None else first_at, now)
        elif isinstance(event, Apply | Delete):
            self._fold_spec_change(event, now if first_at is None else first_at, now)
        elif owner := self._addressee(event):
            self._fold_other(owner, event, now)
        elif reply := reply_to(event, now):
            self._replies.append(reply)
            self.urgent = True
        else:
            self.dropped["unknown"] += 1
        self.clock = now

    def next_due(self) -> float:
        return self.clock if self._replies else self._timers.earliest()

    def passes_over(self, app: str, deployment: str, source: str, at: float) -> bool:
        """Whether `fold` would drop a metric of this source unread, because the app's worker is behind."""
        owner = self._owners.get(app)
        if owner is None or owner.behind_since is None or type(owner.state) is not App:
            return False
        found = owner.state.deployments.get(deployment)
        return found is not None and found.heard_lately(source, at)

    def tick(self, at: float, record: Tick = ROUTINE_TICK) -> Effects:
        """Lets the owners that are due decide, in order of time and name.

        Once the tick holds `MAX_TICK_BYTES`, the rest stay due, and so come first at the next tick.
        """
        now = self.clock = max(self.clock, at)
        effects, self._replies = Effects(messages=self._replies), []
        for name in self._timers.pop_due(now):
            owner = self._owners[name]
            if effects.size < MAX_TICK_BYTES:
                effects.decided.append(name)
                if owner.state is None:
                    del self._owners[name]
                    continue
                if not record.budgets and isinstance(owner.state, App):
                    for deployment in owner.state.deployments.values():
                        deployment.budget.awaiting = False
                owner.decide(record, now, effects)
            self._timers.set(name, owner.due)
        self.urgent = self.next_due() <= now
        return effects

    def status(self, name: str) -> Status:
        owner = self._owners.get(name)
        if owner is None or (status := owner.status(self.clock)) is None:
            known = [each.name for each in self._owners.values() if each.state]
            raise Refused(f"there is no app or pool named {name}; {suggest(name, known)}")
        return status

    def snapshot(self, name: str) -> bytes | None:
        owner = self._owners.get(name)
        return None if owner is None else dump(replace(owner, as_of=self.clock))

    def restore(self, name: str, data: bytes) -> None:
        owner = self._owners[name] = load(data)
        self._timers.set(name, owner.due)

    def recover(self, accepted: AcceptedSpec, at: float) -> None:
        """Rebuilds an owner from its spec alone. The owner adopts what is reported before it stops or starts any."""
        now = self.clock = max(self.clock, at)
        owner = Owner(
            accepted.owner, applied_at=accepted.ordered_at, accepted_at=accepted.ts, managed_by=accepted.managed_by
        )
        if (spec := accepted.spec) is None:
            if now < accepted.ts + DEDUP_WINDOW_S:
                self._owners[owner.name] = owner
                self._requeue(owner, accepted.ts + DEDUP_WINDOW_S)
            return
        self._owners[owner.name] = owner
        owner.clock.gap_at, owner.clock.recovering_until = now, now + RECOVERY_S
        if accepted.retiring is not None:
            owner.apply(accepted.retiring, now)
        owner.apply(spec, now)
        if isinstance(owner.state, App):
            for name, deployment in owner.state.deployments.items():
                deployment.recover(accepted.pins.get(name), accepted.last_good.get(name))
        if accepted.deleting and owner.state is not None:
            owner.state.delete(now)
        self._requeue(owner, now)

    def _fold_metric(self, metric: Metric, first_at: float, now: float) -> None:
        owner = self._owners.get(metric.app)
        app = owner.state if owner else None
        deployment = app.deployments.get(metric.deployment) if type(app) is App else None
        if owner is None or deployment is None:
            self.dropped["unknown"] += 1
            return
        if owner.behind_since is not None and not metric.gone and deployment.heard_lately(metric.source, now):
            self.dropped["passed_over"] += 1
            return
        if now > owner.due:
            owner.note_record(now)
        if (outcome := deployment.fold_metric(metric, first_at, now)) == "urgent":
            self._requeue(owner, now)
        elif outcome != "taken":
            self.dropped[outcome] += 1

    def _fold_spec_change(self, event: Apply | Delete, first_at: float, now: float) -> None:
        """Applies and deletes count in the order in which they first reached the log."""
        known = self._owners.get(event.owner)
        if known is not None and (first_at < known.applied_at or known.deduplicator.is_repeat(event, now)):
            self.dropped["outdated"] += 1
            return
        if known is not None:
            known.check_sender(event)
        spec = self._checked_spec(event) if isinstance(event, Apply) else self._addressee(event)
        owner = self._owners.setdefault(event.owner, Owner(event.owner))
        owner.deduplicator.admit(event, now)
        if isinstance(spec, Spec):
            owner.apply(spec, now)
        elif owner.state is not None:
            owner.state.delete(now)
        owner.applied_at, owner.managed_by = first_at, event.managed_by
        owner.acknowledge(event.id, now)
        self._requeue(owner, now)

    def _fold_other(self, owner: Owner, event: Event, now: float) -> None:
        assert owner.state is not None
        if now > owner.due:
            owner.note_record(now)
        if not event.from_worker and not owner.deduplicator.admit(event, now):  # Workers' messages have a `seq`.
            self.dropped["outdated"] += 1
        elif owner.state.fold(event, now):
            if isinstance(event, Pin | RolloutRetry):
                owner.acknowledge(event.id, now)
            self._requeue(owner, now)

    def _checked_spec(self, event: Apply) -> Spec:
        spec = validate_spec(event.spec)
        state = owner.state if (owner := self._owners.get(spec.name)) else None
        if state is not None and isinstance(state, App) != isinstance(spec, AppSpec):
            field, taken_by = ("pool", "an app") if isinstance(state, App) else ("app", "a pool")
            raise Refused(f"{field}: {spec.name} is already the name of {taken_by}")
        if state is not None and isinstance(state, FixedPool) != isinstance(spec, FixedPoolSpec):
            raise Refused("capacity: a pool cannot change between node_types and a fixed fleet; delete it first")
        if isinstance(state, App) and isinstance(spec, AppSpec):
            check_update(spec, state.deployments)
        return spec

    def _addressee(self, event: Event) -> Owner | None:
        """The owner that the event is for, once it has passed that owner's checks. None for a report to nobody."""
        owner = self._owners.get(event.owner or "")
        state = owner.state if owner else None
        field = "app" if getattr(event, "app", None) == event.owner else "pool"
        deployment = None if field == "pool" or isinstance(event, PolicyAnswer) else getattr(event, "deployment", None)
        if not isinstance(state, App if field == "app" else Pool | FixedPool):
            cause = f"{field}: there is no {field} named {event.owner}"
        elif isinstance(state, App) and deployment is not None and deployment not in state.deployments:
            cause = f"deployment: {event.owner} has none named {deployment}; {suggest(deployment, state.deployments)}"
        elif isinstance(state, App) and isinstance(event, BudgetGrant):
            return owner if state.deployments[event.deployment].budget.pool == event.pool else None
        else:
            if isinstance(state, Pool | FixedPool):
                state.check(event)
            elif isinstance(state, App) and isinstance(event, Pin | RolloutRetry):
                state.deployments[event.deployment].controller.check_request(event)
            return owner
        if isinstance(event, _REQUESTS) and not event.from_worker:
            raise Refused(cause)
        return None

    def _requeue(self, owner: Owner, at: float) -> None:
        self.urgent = True
        if at < owner.due:
            owner.due = at
            self._timers.set(owner.name, at)


def _check_time(event: Event, at: float) -> None:
    if event.ts > at + MAX_AHEAD_S:
        raise Refused(f"ts: it is {format_duration(event.ts - at)} ahead of the broker's clock, and the limit is 1h")
