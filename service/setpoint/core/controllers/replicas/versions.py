"""Which version is in force, which one last worked, and the health of each."""

from collections.abc import Container
from math import inf

import msgspec
from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.timing import backoff_s
from setpoint.core.controllers.config.tree import same
from setpoint_schemas.accepted import LastGood, Revision
from setpoint_schemas.errors import refusal, shown
from setpoint_schemas.specs import DeploymentSpec

FIRST_BACKOFF_S = 5.0
MAX_BACKOFF_S = 300.0
BACKOFF_RESET_S = 600.0  # With no new round of failures for this long, the backoff starts afresh.


class VersionHealth(Struct):
    """One version's content, and how its replicas have fared."""

    revision: Revision
    failing_since: float | None = None  # The first failure since a replica last turned ready.
    stalled: bool = False  # The version is on trial, no replica has ever turned ready, and one is long overdue.
    served: bool = False
    slowest_start_s: float | None = None
    rounds: int = 0  # Of failures, in a row.
    round_at: float = -inf
    retry_at: float = -inf
    lacked_room: bool = False  # The replica that stalled the version was unschedulable, which is no fault.

    def back_off(self, started_at: float, now: float) -> None:
        """Delays the next start, except after the first round. Replicas that start and fail together are one round."""
        if self.failing_since is None:
            self.failing_since = now
        if started_at < self.round_at:
            return
        if now > max(self.round_at, self.retry_at) + BACKOFF_RESET_S:
            self.rounds = 0
        if self.rounds:
            self.retry_at = now + backoff_s(FIRST_BACKOFF_S, self.rounds, MAX_BACKOFF_S)
        self.rounds, self.round_at = self.rounds + 1, now


class Versions(Struct, rename=stored_names.VERSIONS):
    """The versions of one deployment.

    A version is on trial from its apply until it is promoted to `good`, or is rolled back.
    """

    wanted: str = ""  # The spec's version.
    good: str | None = None  # The last version that proved itself.
    health: dict[str, VersionHealth] = {}  # Of those two, and of any other that still has replicas.
    since: float = 0.0  # When the version in force last changed.
    failures: int = 0  # Of `wanted`, while it is on trial.
    rolled_back: bool = False

    @property
    def in_force(self) -> str:
        return self.good if self.rolled_back and self.good is not None else self.wanted

    @property
    def fallback(self) -> str | None:
        """The good version, while another is on trial."""
        return None if self.good == self.in_force else self.good

    @property
    def trial_unproven(self) -> bool:
        """Whether a version is on trial, and nothing yet says if it can start at all."""
        health = self.health[self.wanted]
        return self.fallback is not None and not health.served and not health.stalled

    @property
    def trial_stalled(self) -> bool:
        return self.fallback is not None and self.health[self.wanted].stalled

    @property
    def trial_failing(self) -> bool:
        """Whether the version on trial is stalled or failing, in which case the good version meets the target."""
        return self.trial_stalled or (self.fallback is not None and self.health[self.wanted].failing_since is not None)

    def last_good(self, needs_renumbering: bool) -> LastGood | None:
        """What must be kept beside the spec, or None if the spec alone would bring everything back."""
        if self.good is None or (self.good == self.wanted and not needs_renumbering):
            return None
        revision = self.health[self.good].revision
        return LastGood(revision=revision, rolled_back=self.rolled_back, untidy=needs_renumbering)

    def recover(self, last_good: LastGood) -> None:
        self.good, self.rolled_back = last_good.revision.version, last_good.rolled_back
        self.health[self.good] = VersionHealth(last_good.revision)

    def check(self, spec: DeploymentSpec, running: Container[str]) -> None:
        new = _revision(spec)
        health = self.health.get(new.version)
        if health is None or not self._in_use(new.version, running):
            return
        for field in ("template", "roles", "resources"):
            if not same(*msgspec.to_builtins([getattr(health.revision, field), getattr(new, field)])):
                cause = f"it differs from that of version {shown(new.version)}; change `version` too, or leave that out"
                raise refusal(field, cause)

    def apply(self, spec: DeploymentSpec, running: Container[str], now: float) -> None:
        revision = _revision(spec)
        self.health = {name: health for name, health in self.health.items() if self._in_use(name, running)}
        if revision.version != self.wanted:
            self.wanted, self.since, self.failures, self.rolled_back = revision.version, now, 0, False
            self._reset_health(revision)

    def retry(self, now: float) -> None:
        """Forgets the wanted version's failures, and undoes a rollback."""
        if self.rolled_back:
            self.since = now
        self.failures, self.rolled_back = 0, False
        self._reset_health(self.health[self.wanted].revision)

    def record_ready(self, version: str, start_s: float | None) -> None:
        """`start_s` is how long the replica took to start, if its start was seen."""
        if (health := self.health.get(version)) is not None:
            health.failing_since, health.retry_at, health.stalled, health.served = None, -inf, False, True
            if start_s is not None:
                health.slowest_start_s = max(health.slowest_start_s or 0.0, start_s)
            if self.good is None:
                self.good = version

    def back_off(self, version: str, started_at: float, now: float) -> None:
        """Delays the version's next start, without bringing a rollback nearer."""
        if (health := self.health.get(version)) is not None:
            health.back_off(started_at, now)

    def record_failure(self, version: str, started_at: float, now: float) -> None:
        self.back_off(version, started_at, now)
        if version == self.wanted and self.fallback is not None:
            self.failures += 1

    def excuse(self, version: str, failures: int) -> None:
        if version == self.wanted:
            self.failures = max(self.failures - failures, 0)

    def roll_back_if_due(self, limit: int | None, now: float) -> bool:
        if self.fallback is None or limit is None or self.failures < limit:
            return False
        self.rolled_back, self.since = True, now
        return True

    def promote(self) -> None:
        self.good, self.failures = self.wanted, 0

    def _reset_health(self, revision: Revision) -> None:
        known = self.health.get(revision.version)
        self.health[revision.version] = VersionHealth(
            revision, slowest_start_s=known.slowest_start_s if known else None
        )

    def _in_use(self, version: str, running: Container[str]) -> bool:
        return version in (self.wanted, self.good) or version in running


def _revision(spec: DeploymentSpec) -> Revision:
    return Revision(version=spec.version or "", template=spec.template, resources=spec.resources, roles=spec.roles)
