"""The one engine behind the worker, `Replay`, the demo and the backtest. Events fold; only ticks decide."""

from collections import Counter
from collections.abc import Container

from setpoint.core.apps.app import App
from setpoint.core.base.dedup import DEDUP_WINDOW_S
from setpoint.core.base.effects import Effects
from setpoint.core.engine.admission import validate_spec
from setpoint.core.engine.owner import Owner, dump, load
from setpoint.core.engine.timers import Timers
from setpoint.core.pools.pool import Pool
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Apply, Delete, Demand, Event, Metric, Pin, RolloutRetry
from setpoint_schemas.messages import PolicyAnswer
from setpoint_schemas.specs import AppSpec, Spec
from setpoint_schemas.status import Status
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import MAX_AHEAD_S

RECOVERY_S = 300.0

# Somebody waits for these to take effect, so they must hear of a wrong name. A report is only counted.
_REQUESTS = (Delete, Pin, RolloutRetry, Demand)


class Engine:
    """The owners of one partition. Its clock is the log's, and never runs backwards."""

    def __init__(self) -> None:
        self.clock = 0.0
        self.urgent = False  # Whether more than routine work is due.
        self.dropped: Counter[str] = Counter()
        self._owners: dict[str, Owner] = {}
        self._timers = Timers()

    def __contains__(self, name: str) -> bool:
        return name in self._owners

    def owner(self, name: str) -> Owner | None:
        return self._owners.get(name)

    def names(self) -> list[str]:
        """Tombstones included."""
        return list(self._owners)

    def residents(self) -> Container[str]:
        """A live view of the names."""
        return self._owners.keys()

    def check(self, event: Event, at: float) -> None:
        """Raises what `fold` would."""
        _check_time(event, at)
        if isinstance(event, Apply):
            self._accept(event)
        elif isinstance(event, _REQUESTS):
            self._addressee(event)

    def fold(self, event: Event, at: float, first_at: float | None = None) -> None:
        """`at` is the append time, and `first_at` that of the original if it was forwarded. Raises `Refused`."""
        if event.ts > at + MAX_AHEAD_S:
            _check_time(event, at)
        now = at if at > self.clock else self.clock
        if type(event) is Metric:
            self._measure(event, now)
        elif isinstance(event, Apply | Delete):
            self._order(event, now if first_at is None else first_at, now)
        elif owner := self._addressee(event):
            self._report(owner, event, now)
        self.clock = now

    def next_due(self) -> float:
        return self._timers.earliest()

    def tick(self, at: float) -> Effects:
        now = self.clock = max(self.clock, at)
        effects = Effects(decided=self._timers.take_due(now))
        for name in effects.decided:
            owner = self._owners[name]
            if owner.subject is None:
                del self._owners[name]
            else:
                owner.decide(now, effects)
                self._timers.set(name, owner.due)
        self.urgent = self.next_due() <= now
        return effects

    def status(self, name: str) -> Status:
        owner = self._owners.get(name)
        if owner is None or (status := owner.status(self.clock)) is None:
            known = [each.name for each in self._owners.values() if each.subject]
            raise Refused(f"there is no app or pool named {name}; {suggest(name, known)}")
        return status

    def snapshot(self, name: str) -> bytes | None:
        if (owner := self._owners.get(name)) is None:
            return None
        owner.as_of = self.clock
        return dump(owner)

    def restore(self, name: str, data: bytes) -> None:
        owner = self._owners[name] = load(data)
        self._timers.set(name, owner.due)

    def recover(self, accepted: AcceptedSpec, at: float) -> None:
        """Rebuilds an owner from its spec alone. It then adopts what is reported, before it shrinks or starts any."""
        now = self.clock = max(self.clock, at)
        owner = Owner(accepted.owner, ordered_at=accepted.ordered_at, accepted_at=accepted.ts)
        if (spec := accepted.spec) is None:
            if now < accepted.ts + DEDUP_WINDOW_S:
                self._owners[owner.name] = owner
                self._wake(owner, accepted.ts + DEDUP_WINDOW_S)
            return
        self._owners[owner.name] = owner
        owner.pace.gap_at, owner.pace.recovering_until = now, now + RECOVERY_S
        if accepted.retiring is not None:
            owner.apply(accepted.retiring, now)
        owner.apply(spec, now)
        if isinstance(owner.subject, App):
            for name, deployment in owner.subject.deployments.items():
                deployment.recover(accepted.pins.get(name), accepted.last_good.get(name))
        if accepted.deleting and owner.subject is not None:
            owner.subject.delete(now)
        self._wake(owner, now)

    def _measure(self, metric: Metric, now: float) -> None:
        owner = self._owners.get(metric.app)
        app = owner.subject if owner else None
        deployment = app.deployments.get(metric.deployment) if type(app) is App else None
        if owner is None or deployment is None:
            self.dropped["unknown"] += 1
        elif deployment.measure(metric, now):
            self._wake(owner, now)

    def _order(self, event: Apply | Delete, first_at: float, now: float) -> None:
        """Applies and deletes count in the order in which they first reached the log."""
        known = self._owners.get(event.owner)
        if known is not None and (first_at < known.ordered_at or known.ledger.knows(event, now)):
            self.dropped["outdated"] += 1
            return
        spec = self._accept(event) if isinstance(event, Apply) else self._addressee(event)
        owner = self._owners.setdefault(event.owner, Owner(event.owner))
        owner.ledger.admit(event, now)
        if isinstance(spec, Spec):
            owner.apply(spec, now)
        elif owner.subject is not None:
            owner.subject.delete(now)
        owner.ordered_at = first_at
        owner.acknowledge(event.id, now)
        self._wake(owner, now)

    def _report(self, owner: Owner, event: Event, now: float) -> None:
        assert owner.subject is not None
        if not event.from_worker and not owner.ledger.admit(event, now):  # Workers' messages carry their own order.
            self.dropped["outdated"] += 1
        elif owner.subject.fold(event, now):
            if isinstance(event, Pin | RolloutRetry):
                owner.acknowledge(event.id, now)
            self._wake(owner, now)

    def _accept(self, event: Apply) -> Spec:
        spec = validate_spec(event.spec)
        subject = owner.subject if (owner := self._owners.get(spec.name)) else None
        if subject is not None and isinstance(subject, App) != isinstance(spec, AppSpec):
            field, taken_by = ("pool", "an app") if isinstance(subject, App) else ("app", "a pool")
            raise Refused(f"{field}: {spec.name} is already the name of {taken_by}")
        if isinstance(subject, App) and isinstance(spec, AppSpec):
            subject.check(spec)
        return spec

    def _addressee(self, event: Event) -> Owner | None:
        owner = self._owners.get(event.owner or "")
        subject = owner.subject if owner else None
        field = "app" if getattr(event, "app", None) == event.owner else "pool"
        deployment = None if field == "pool" or isinstance(event, PolicyAnswer) else getattr(event, "deployment", None)
        if not isinstance(subject, App if field == "app" else Pool):
            cause = f"{field}: there is no {field} named {event.owner}"
        elif isinstance(subject, App) and deployment is not None and deployment not in subject.deployments:
            cause = f"deployment: {event.owner} has none named {deployment}; {suggest(deployment, subject.deployments)}"
        else:
            if isinstance(subject, Pool):
                subject.check(event)
            elif isinstance(subject, App) and isinstance(event, Pin | RolloutRetry):
                subject.deployments[event.deployment].check_request(event)
            return owner
        if isinstance(event, _REQUESTS) and not event.from_worker:
            raise Refused(cause)
        self.dropped["unknown"] += 1
        return None

    def _wake(self, owner: Owner, now: float) -> None:
        self.urgent = True
        if now < owner.due:
            owner.due = now
            self._timers.set(owner.name, now)


def _check_time(event: Event, at: float) -> None:
    if event.ts > at + MAX_AHEAD_S:
        raise Refused(f"ts: it is {format_duration(event.ts - at)} ahead of the broker's clock, and the limit is 1h")
