"""A deployment's side of its pool's budget: it asks for what it wants, and keeps its target within the last grant."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.base.timing import next_seq
from setpoint.core.target.resolver import TargetChange
from setpoint_schemas.accepted import LastGood, Revision
from setpoint_schemas.conditions import Condition
from setpoint_schemas.errors import counted
from setpoint_schemas.messages import RESEND_S, RESTATE_S, RETRY_S, BudgetGrant, BudgetRequest, Want
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import MAX_COUNT

_PATIENCE_S = 30.0  # A wait for the pool is routine for this long.


class Budget(Struct):
    """What a deployment has asked of its pool, and the pool's last grant.

    Until the pool first answers, the target cannot grow, since the pool may turn out to be a fixed one.
    """

    pool: str | None = None
    awaiting: bool = False  # The pool has yet to answer for the first time.
    wanted: TargetChange | None = None
    sent: BudgetRequest | None = None
    first_seq: int = 0  # Of the requests to this pool. A grant that answers an earlier one was for a predecessor.
    grant: BudgetGrant | None = None
    short_since: float | None = None  # Since when the target has been below what is wanted.
    refused: bool = False  # In that time, the pool has said that it has no room for all of it.
    missing_since: float | None = None  # Since when the answer has been that there is no such pool.

    @property
    def ceiling(self) -> int | None:
        """The most replicas that the pool gives, once it has said that it cannot give all that is wanted."""
        return self.grant.replicas if self.grant and self.refused else None

    def join(self, pool: str | None) -> None:
        self.pool, self.awaiting, self.first_seq = pool, pool is not None, 0
        self.wanted = self.grant = self.short_since = self.missing_since = None
        self.refused = False

    def want(self, change: TargetChange) -> None:
        """Records a decision. While the count stays the same, so does the reason for which it was first wanted."""
        last = self.wanted
        if last is None or change.replicas != last.replicas or self.short_since is None or change.reason == "pin":
            self.wanted = change

    def record(self, grant: BudgetGrant) -> bool:
        """Records a pool's answer, and returns whether it calls for a tick."""
        last = self.grant
        if self.sent is None or not 0 < self.first_seq <= grant.answers:
            return False
        if not grant.version:
            version, replicas = (last.version, last.replicas) if last else (0, self.sent.limit)
            grant = replace(grant, version=version, replicas=replicas)
        if last is not None and (grant.version, grant.answers) < (last.version, last.answers):
            return False
        was_missing = self.missing_since is not None
        self.missing_since = (self.missing_since or grant.ts) if grant.kind == "missing" else None
        if grant.kind == "missing" and last is not None and last.kind == "fixed":
            grant = replace(last, answers=grant.answers, pending=False, cause="the pool was deleted")
        self.grant, self.awaiting = grant, False
        news = last is None or grant.version != last.version or was_missing != (self.missing_since is not None)
        return news or (self.short_since is not None and not self.refused)

    def allowed(self, target: int | None, running: int | None, pinned: bool, now: float) -> TargetChange | None:
        """The wanted target, cut to the grant. None leaves the target as it stands."""
        wanted, limit, grant = self.wanted, self._limit(target), self.grant
        if wanted is None:
            return None
        if pinned or limit is None or (wanted.replicas <= limit and not (self.awaiting and target is None)):
            lent = self.refused and not pinned and target is not None and wanted.replicas > target
            self.short_since, self.refused = None, False
            return self._change(wanted, "budget", wanted.replicas) if lent else wanted
        if self.short_since is None:
            self.short_since = now
        if grant is None:
            return None
        asked = self.sent.want.replicas if self.sent and self.sent.want else None
        was_refused, settled = self.refused, self._answered and asked == wanted.replicas and not grant.pending
        self.refused |= settled
        if target is None and not settled and (not limit or running is None or limit < running):
            return None  # A first target must not stop replicas for which room may be on its way.
        own = not was_refused and limit > (running or 0 if target is None else target)
        return self._change(wanted, wanted.reason if own else "budget", limit)

    def ask(self, app: str, name: str, want: Want, target: int | None, held: int, tick: DeploymentTick) -> None:
        """Sends a request if anything in it has changed, or if it is time to repeat it."""
        assert self.pool is not None
        sent, limit, obeys = self.sent, self._limit(target), self.grant.version if self.grant else 0
        wait_s = RESEND_S if self._answered or limit is None else RETRY_S
        stated = want, min(held, MAX_COUNT), (target or 0) if limit is None else limit, obeys
        if sent is None or stated != (sent.want, sent.held, sent.limit, sent.obeys) or tick.now >= sent.ts + wait_s:
            seq = next_seq(sent.seq if sent else 0, tick.now)
            self.sent = sent = BudgetRequest(
                ts=tick.now,
                pool=self.pool,
                app=app,
                deployment=name,
                seq=seq,
                want=want,
                held=stated[1],
                limit=stated[2],
                obeys=obeys,
            )
            self.first_seq, wait_s = self.first_seq or seq, RETRY_S
            tick.send_message(sent)
        # With no limit nothing waits for an answer, and the controller's own repeats bring ticks.
        if limit is not None:
            tick.requeue_at(sent.ts + wait_s)

    def leave_other_pool(self, tick: DeploymentTick) -> None:
        """Gives up the share in a pool that was left. If this is lost, that pool's next grant is answered with it."""
        if (sent := self.sent) is not None and sent.pool != self.pool:
            tick.send_message(replace(sent, ts=tick.now, want=None))
            self.sent = None

    def conditions(self, spec: DeploymentSpec, now: float) -> Iterator[Condition]:
        if self.missing_since is not None and spec.control == "count":  # Managed replicas wait for a place, and say so.
            limit = self._limit(None)
            effect = "no budget limits it" if limit is None else f"its last grant of {limit} stands"
            message = f"There is no pool named {self.pool}, so {effect}."
            yield Condition("PoolMissing", self.missing_since, message, routine=now < self.missing_since + RESTATE_S)
        if self.wanted is None or self.short_since is None:
            return
        wants, grant = f"It wants {counted(self.wanted.replicas, 'replica')}", self.grant
        routine = not self.refused and now < self.short_since + _PATIENCE_S
        if grant is None or grant.cause is None:
            message = f"{wants}, but pool {self.pool} has not answered."
        else:
            message = f"{wants}, but pool {self.pool} grants {grant.replicas}: {grant.cause}."
        yield Condition("BudgetLimited", self.short_since, message, routine=routine)

    @property
    def _answered(self) -> bool:
        """Whether the grant answers the latest request."""
        return self.grant is not None and self.sent is not None and self.grant.answers >= self.sent.seq

    def _limit(self, target: int | None) -> int | None:
        """With no grant issued yet, as after a loss of state, the target may not grow, and is not cut."""
        if self.awaiting or (self.grant is not None and not self.grant.version):
            return target or 0
        return self.grant.replicas if self.grant else None

    def _change(self, wanted: TargetChange, reason: str, replicas: int) -> TargetChange:
        if replicas == wanted.replicas:
            return TargetChange(
                replicas, reason, f"Pool {self.pool} now has room for all {replicas}", wanted.limited_by
            )
        cause = f": {self.grant.cause}" if self.grant and self.grant.cause else ""
        detail = f"It wants {wanted.replicas}, and pool {self.pool} grants {replicas}{cause}"
        return TargetChange(replicas, reason, detail, "budget")


def want_of(spec: DeploymentSpec, last_good: LastGood | None, replicas: int | None, minimum: int, pinned: bool) -> Want:
    """A replica counts as the larger of the spec's version and the one that a rollout may return to."""
    resources = _resources(spec)
    for name, amount in _resources(last_good.revision).items() if last_good else ():
        resources[name] = max(resources.get(name, 0.0), amount)
    members = tuple(role.resources for role in spec.roles.values())
    return Want(resources, replicas, minimum, pinned, spec.priority, spec.weight, members)


def _resources(version: DeploymentSpec | Revision) -> dict[str, float]:
    total = {} if version.roles else dict(version.resources)
    for role in version.roles.values():
        for name, amount in role.resources.items():
            total[name] = total.get(name, 0.0) + amount * role.count
    return total
