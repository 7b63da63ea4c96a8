"""A pool's launch errors, and the node types that are in backoff because of them."""

from collections.abc import Container
from math import inf

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.timing import backoff_s
from setpoint.core.pools.state.registry import Instance, launch_key
from setpoint_schemas.pool_status import LaunchError

MAX_BACKOFF_S = 1800.0
RECLAIMED_HOLD_S = 1800.0
MAX_ERROR_GROUPS = 300  # This is more groups than one launch request can have.
MAX_CODES = 8
MAX_MESSAGE = 300


class Backoff(Struct, rename=stored_names.NODE_TYPE_BACKOFF):
    """One node type's failures in a row. The type is not launched before `until`."""

    failures: int = 0
    failed_at: float = -inf
    until: float = -inf
    reclaimed_until: float = -inf
    code: str = ""

    def extend(self, first_s: float, code: str, now: float) -> None:
        delay = backoff_s(first_s, self.failures, max(MAX_BACKOFF_S, first_s))
        self.failed_at, self.until, self.code = now, max(self.until, now + delay), code


class LaunchBackoff(Struct, rename=stored_names.LAUNCH_BACKOFF):
    """The recent launch errors, and the backoff of each node type that has failed."""

    errors: dict[str, LaunchError] = {}  # The errors by launch request and node type, oldest first.
    by_type: dict[str, Backoff] = {}

    def in_backoff(self, node_type: str, now: float) -> bool:
        return node_type in self.by_type and now < self.by_type[node_type].until

    def recently_reclaimed(self, node_type: str, now: float) -> bool:
        """Whether an instance of the type was reclaimed a short while ago, so that another is likely to be."""
        return node_type in self.by_type and now < self.by_type[node_type].reclaimed_until

    def keep_only(self, node_types: Container[str]) -> None:
        self.by_type = {name: backoff for name, backoff in self.by_type.items() if name in node_types}

    def next_change(self, now: float) -> float:
        ends = (end for backoff in self.by_type.values() for end in (backoff.until, backoff.reclaimed_until))
        return min((end for end in ends if end > now), default=inf)

    def failed(self, instance: Instance, code: str, message: str | None, first_s: float, now: float) -> None:
        """Records a failed instance. The backoff doubles once for each request, however many instances fail."""
        backoff = self.by_type.setdefault(instance.node_type, Backoff())
        request_id = instance.request_id or ""
        if (key := launch_key(request_id, instance.node_type)) not in self.errors:
            self.errors[key] = LaunchError(request_id, instance.node_type, 0, [], None, now)
            backoff.failures += 1
        self.errors[key].count += 1
        self.explain(request_id, instance.node_type, code, message, now)
        backoff.extend(first_s, code, now)
        if len(self.errors) > MAX_ERROR_GROUPS:
            del self.errors[next(iter(self.errors))]

    def explain(self, request_id: str, node_type: str, code: str, message: str | None, now: float) -> None:
        """Adds a cause to a group of errors. A late error does only this, since it may explain a time-out."""
        if (group := self.errors.get(launch_key(request_id, node_type))) is not None:
            if code not in group.codes and len(group.codes) < MAX_CODES:
                group.codes.append(code)
            group.message, group.at = message[:MAX_MESSAGE] if message else group.message, now

    def reclaimed(self, node_type: str, first_s: float, now: float) -> None:
        backoff = self.by_type.setdefault(node_type, Backoff())
        backoff.failures += now >= backoff.until  # Notices that come during one backoff are one failure.
        backoff.reclaimed_until = now + RECLAIMED_HOLD_S
        backoff.extend(first_s, "Interrupted", now)

    def succeeded(self, instance: Instance) -> None:
        """Ends the backoff of the instance's type, if the instance was requested after the type's last failure."""
        backoff = self.by_type.get(instance.node_type)
        failed_too = launch_key(instance.request_id, instance.node_type) in self.errors
        if (
            backoff
            and not failed_too
            and instance.requested_at is not None
            and instance.requested_at >= backoff.failed_at
        ):
            backoff.failures, backoff.until = 0, -inf
