"""The pool's record of each deployment's request and grant."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from setpoint.core.base.tick_context import PoolTick
from setpoint.core.base.timing import next_seq
from setpoint.core.pools.budgets.division import divide
from setpoint.core.pools.budgets.lending import RESET_S, Lending
from setpoint.core.pools.packing.resources import Amounts
from setpoint_schemas.messages import RESEND_S, RETRY_S, BudgetGrant, BudgetRequest, Want

DEPARTED_S = 3600.0
ASK_AFTER_S = 2 * RESEND_S  # A deployment that is silent this long is sent its grant, in case it no longer exists.


class Share(Struct, omit_defaults=True):
    """One deployment's place in the pool. The counts are replicas."""

    want: Want
    seq: int
    held: int
    reserved: int  # The highest grant that the deployment may still be acting on.
    entitled: int = 0  # Its part of the division.
    due: int = 0  # What it is to be granted: that part, less a loan that is being delayed.
    short: bool = False  # `due` was less than it wanted.
    granted: int | None = None
    pending: bool = False
    version: int = 0
    changed_at: float = 0.0
    confirmed: bool = False
    resend_at: float = inf
    lending: Lending | None = None

    @property
    def wanted(self) -> int:
        """A deployment that has yet to decide is taken to want what it has."""
        return max(self.held, self.reserved) if self.want.replicas is None else self.want.replicas

    def entitle(self, entitled: int, now: float) -> None:
        """Sets its part of the division. Only a loan is delayed: no pin, no minimum, and no rise of its own load."""
        want, lending = self.want, self.lending
        if lending is not None and now >= lending.taken_at + RESET_S:
            lending = None
        if entitled < min(self.due, self.wanted):
            lending = lending or Lending(entitled, now)
            lending.take_back(entitled, now)
        elif lending is not None and not self.short:
            lending.lend_at_once(entitled, now)
        assured = entitled if want.pinned or lending is None else max(lending.lend(entitled, now), want.minimum)
        self.entitled, self.due, self.lending = entitled, min(entitled, assured), lending
        self.short = self.due < self.wanted


class _Departure(Struct, array_like=True):
    """A deployment's withdrawal, kept so that a request which it overtook cannot revive the share."""

    seq: int
    received_at: float


class Shares(Struct):
    """The shares of a pool's deployments, by `app/deployment`. Only a change of a want calls for a new division."""

    by_name: dict[str, Share] = {}
    departures: dict[str, _Departure] = {}  # Oldest first.
    divide_at: float = inf
    holdings_changed: bool = False
    unanswered: dict[str, None] = {}
    resend_at: float = inf
    rules_changed: bool = False  # An operator's change frees room for good, so the next division delays no loan.

    @property
    def have_priorities(self) -> bool:
        return len({share.want.priority for share in self.by_name.values()}) > 1

    def priority_of(self, name: str) -> int:
        return self.by_name[name].want.priority if name in self.by_name else 0

    def record(self, request: BudgetRequest, now: float) -> bool:
        """Records a request, and returns whether it was new."""
        name, want = f"{request.app}/{request.deployment}", request.want
        share = self.by_name.get(name)
        if name in self.departures and request.seq <= self.departures[name].seq:
            return False
        if want is None:
            return (share is None or request.seq >= share.seq) and self._remove(name, request.seq, now)
        if share is None:
            share = self.by_name[name] = Share(want, 0, request.held, request.limit)
            self.divide_at = now
        if request.seq <= share.seq:
            return False
        before = share.held, share.reserved
        share.confirmed = request.obeys == share.version > 0
        in_flight = share.version and not share.confirmed
        share.reserved = max(share.reserved, request.limit) if in_flight else request.limit
        share.seq, share.held, self.unanswered[name] = request.seq, request.held, None
        moved = before != (share.held, share.reserved)
        self.holdings_changed |= moved
        if want != share.want or (moved and want.replicas is None):
            self.rules_changed |= _rules(want) != _rules(share.want)
            share.want, self.divide_at = want, now
        return True

    def divide(self, capacity: Amounts, counts: Mapping[str, int], now: float) -> None:
        """Divides among the shares in `counts`, each up to its count, and sets when a delayed loan is due."""
        wants = {}
        for name, count in counts.items():
            want = self.by_name[name].want
            wants[name] = want if want.replicas == count else replace(want, replicas=count)
        if self.rules_changed:
            for share in self.by_name.values():
                share.lending = None
        self.divide_at, self.rules_changed = inf, False
        for name, entitled in divide(capacity, wants).items():
            share = self.by_name[name]
            share.entitle(entitled, now)
            if share.lending is not None and share.due < entitled:
                self.divide_at = min(self.divide_at, share.lending.due_at)

    def grant(self, name: str, replicas: int | None, pending: bool, now: float) -> None:
        share = self.by_name[name]
        if (share.granted, share.pending) != (replicas, pending) or not share.version:
            share.granted, share.pending, share.confirmed = replicas, pending, False
            share.version, share.changed_at = next_seq(share.version, now), now
            share.reserved = max(share.reserved, replicas or 0)
            self.unanswered[name] = None

    def hold(self, name: str, now: float) -> None:
        """Leaves a grant as it stands. One from before a loss of state is not issued again, as the news may be old."""
        share = self.by_name[name]
        if share.version:
            self.grant(name, share.reserved if share.granted is None else share.granted, True, now)
        else:
            share.granted, share.pending = share.reserved, True

    def answer(
        self, pool: str, kind: Literal["fixed", "elastic"], cause_of: Callable[[str], str | None], tick: PoolTick
    ) -> None:
        """Sends a grant to each deployment that asked, whose grant changed, or that has not been heard from."""
        now = tick.now
        if now >= self.resend_at:
            self.unanswered |= {name: None for name, share in self.by_name.items() if now >= share.resend_at}
            self.resend_at = min((it.resend_at for it in self.by_name.values() if now < it.resend_at), default=inf)
        for name in self.unanswered:
            share, (app, deployment) = self.by_name[name], name.split("/")
            grant = BudgetGrant(
                ts=now,
                app=app,
                deployment=deployment,
                pool=pool,
                kind=kind,
                version=share.version,
                answers=share.seq,
                replicas=share.granted,
                pending=share.pending,
                cause=cause_of(name) if share.granted is not None and share.granted < share.wanted else None,
            )
            tick.send_message(grant)
            settled = share.confirmed or share.granted is None or not share.version
            share.resend_at = now + (
                ASK_AFTER_S if settled else min(max((now - share.changed_at) / 4, RETRY_S), RESEND_S)
            )
            self.resend_at = min(self.resend_at, share.resend_at)
        self.unanswered = {}
        tick.requeue_at(min(self.resend_at, self.divide_at))

    def _remove(self, name: str, seq: int, now: float) -> bool:
        self.departures.pop(name, None)
        self.departures[name] = _Departure(seq, now)
        while self.departures[oldest := next(iter(self.departures))].received_at < now - DEPARTED_S:
            del self.departures[oldest]
        self.unanswered.pop(name, None)
        if self.by_name.pop(name, None) is None:
            return False
        self.divide_at, self.rules_changed = now, True
        return True


def _rules(want: Want) -> tuple[object, ...]:
    """The part of a want that only an operator changes."""
    return want.priority, want.weight, want.resources, want.pinned
