"""What went wrong with launches, and which node types are resting because of it."""

from collections.abc import Container
from math import inf

from msgspec import Struct

from setpoint.core.base.timing import backoff_s
from setpoint.core.pools.instances import Instance, group_of
from setpoint_schemas.pool_status import LaunchError

MAX_BACKOFF_S = 1800.0
RECLAIMED_HOLD_S = 1800.0
MAX_ERROR_GROUPS = 300  # More than one request can have.
MAX_CODES = 8
MAX_MESSAGE = 300


class Backoff(Struct):
    strikes: int = 0
    struck_at: float = -inf
    until: float = -inf
    shunned_until: float = -inf
    code: str = ""

    def rest(self, first_s: float, code: str, now: float) -> None:
        delay = backoff_s(first_s, self.strikes, max(MAX_BACKOFF_S, first_s))
        self.struck_at, self.until, self.code = now, max(self.until, now + delay), code


class Failures(Struct):
    errors: dict[str, LaunchError] = {}  # By request and node type, oldest first.
    backoffs: dict[str, Backoff] = {}

    def resting(self, node_type: str, now: float) -> bool:
        return node_type in self.backoffs and now < self.backoffs[node_type].until

    def shunned(self, node_type: str, now: float) -> bool:
        """It was reclaimed a short while ago, and is likely to be again."""
        return node_type in self.backoffs and now < self.backoffs[node_type].shunned_until

    def keep_only(self, node_types: Container[str]) -> None:
        self.backoffs = {name: backoff for name, backoff in self.backoffs.items() if name in node_types}

    def next_change(self, now: float) -> float:
        ends = (end for backoff in self.backoffs.values() for end in (backoff.until, backoff.shunned_until))
        return min((end for end in ends if end > now), default=inf)

    def failed(self, instance: Instance, code: str, message: str | None, first_s: float, now: float) -> None:
        """The rest doubles once for each request, however many of its instances fail."""
        backoff = self.backoffs.setdefault(instance.node_type, Backoff())
        request_id = instance.request_id or ""
        if (key := group_of(request_id, instance.node_type)) not in self.errors:
            self.errors[key] = LaunchError(request_id, instance.node_type, 0, [], None, now)
            backoff.strikes += 1
        self.errors[key].count += 1
        self.explain(request_id, instance.node_type, code, message, now)
        backoff.rest(first_s, code, now)
        if len(self.errors) > MAX_ERROR_GROUPS:
            del self.errors[next(iter(self.errors))]

    def explain(self, request_id: str, node_type: str, code: str, message: str | None, now: float) -> None:
        """Add a cause to a group. A late error does only this: it may say why the request timed out."""
        if (group := self.errors.get(group_of(request_id, node_type))) is not None:
            if code not in group.codes and len(group.codes) < MAX_CODES:
                group.codes.append(code)
            group.message, group.at = message[:MAX_MESSAGE] if message else group.message, now

    def reclaimed(self, node_type: str, first_s: float, now: float) -> None:
        backoff = self.backoffs.setdefault(node_type, Backoff())
        backoff.strikes += now >= backoff.until  # A wave of notices is one failure.
        backoff.shunned_until = now + RECLAIMED_HOLD_S
        backoff.rest(first_s, "Interrupted", now)

    def succeeded(self, instance: Instance) -> None:
        """Only a launch made since the last failure shows that the type has recovered."""
        backoff = self.backoffs.get(instance.node_type)
        failed_too = group_of(instance.request_id, instance.node_type) in self.errors
        if (
            backoff
            and not failed_too
            and instance.requested_at is not None
            and instance.requested_at >= backoff.struck_at
        ):
            backoff.strikes, backoff.until = 0, -inf
