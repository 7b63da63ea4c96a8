"""Which version is in force, which one last worked, and how each is faring."""

from collections.abc import Container
from math import inf

import msgspec
from msgspec import Struct

from setpoint.core.base.timing import backoff_s
from setpoint.core.controllers.config.tree import same
from setpoint_schemas.accepted import LastGood, Revision
from setpoint_schemas.errors import refusal, shown
from setpoint_schemas.specs import DeploymentSpec

FIRST_BACKOFF_S = 5.0
MAX_BACKOFF_S = 300.0
CALM_S = 600.0  # With no new round of failures for this long, the backoff starts afresh.


class VersionHealth(Struct):
    """One version's content and its run of luck."""

    revision: Revision
    failing_since: float | None = None  # None of its replicas has turned ready since.
    stalled: bool = False  # On trial, none has ever turned ready, and one is long overdue.
    served: bool = False
    slowest_start_s: float | None = None
    rounds: int = 0
    round_at: float = -inf
    retry_at: float = -inf

    def fail(self, started_at: float, now: float) -> None:
        """Replicas that were started together and fail together are one round. The first is replaced at once."""
        if self.failing_since is None:
            self.failing_since = now
        if started_at < self.round_at:
            return
        if now > max(self.round_at, self.retry_at) + CALM_S:
            self.rounds = 0
        if self.rounds:
            self.retry_at = now + backoff_s(FIRST_BACKOFF_S, self.rounds, MAX_BACKOFF_S)
        self.rounds, self.round_at = self.rounds + 1, now


class Versions(Struct):
    wanted: str = ""  # The spec's.
    good: str | None = None
    records: dict[str, VersionHealth] = {}  # Those two, and any other that still has replicas.
    since: float = 0.0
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
        """Nothing yet says whether the version on trial can start at all."""
        record = self.records[self.wanted]
        return self.fallback is not None and not record.served and not record.stalled

    @property
    def trial_stalled(self) -> bool:
        return self.fallback is not None and self.records[self.wanted].stalled

    @property
    def trial_failing(self) -> bool:
        """The good version is then scaled in its stead."""
        return self.trial_stalled or (self.fallback is not None and self.records[self.wanted].failing_since is not None)

    def last_good(self, untidy: bool) -> LastGood | None:
        """What the spec alone could not bring back."""
        if self.good is None or (self.good == self.wanted and not untidy):
            return None
        return LastGood(revision=self.records[self.good].revision, rolled_back=self.rolled_back, untidy=untidy)

    def recover(self, last_good: LastGood) -> None:
        self.good, self.rolled_back = last_good.revision.version, last_good.rolled_back
        self.records[self.good] = VersionHealth(last_good.revision)

    def check(self, spec: DeploymentSpec, running: Container[str]) -> None:
        new = _revision(spec)
        record = self.records.get(new.version)
        if record is None or not self._in_use(new.version, running):
            return
        for field in ("template", "roles", "resources"):
            if not same(*msgspec.to_builtins([getattr(record.revision, field), getattr(new, field)])):
                cause = f"it differs from that of version {shown(new.version)}; change `version` too, or leave that out"
                raise refusal(field, cause)

    def apply(self, spec: DeploymentSpec, running: Container[str], now: float) -> None:
        revision = _revision(spec)
        self.records = {name: record for name, record in self.records.items() if self._in_use(name, running)}
        if revision.version != self.wanted:
            self.wanted, self.since, self.failures, self.rolled_back = revision.version, now, 0, False
            self._start_afresh(revision)

    def retry(self, now: float) -> None:
        """Forget the wanted version's failures."""
        if self.rolled_back:
            self.since = now
        self.failures, self.rolled_back = 0, False
        self._start_afresh(self.records[self.wanted].revision)

    def note_ready(self, version: str, start_s: float | None) -> None:
        """`start_s` is how long it took to start, if that was seen."""
        if (record := self.records.get(version)) is not None:
            record.failing_since, record.retry_at, record.stalled, record.served = None, -inf, False, True
            if start_s is not None:
                record.slowest_start_s = max(record.slowest_start_s or 0.0, start_s)
            if self.good is None:
                self.good = version

    def note_setback(self, version: str, started_at: float, now: float) -> None:
        """It backs off, but is no nearer to a rollback."""
        if (record := self.records.get(version)) is not None:
            record.fail(started_at, now)

    def note_failure(self, version: str, started_at: float, now: float) -> None:
        self.note_setback(version, started_at, now)
        if version == self.wanted and self.fallback is not None:
            self.failures += 1

    def roll_back_if_due(self, limit: int | None, now: float) -> bool:
        if self.fallback is None or limit is None or self.failures < limit:
            return False
        self.rolled_back, self.since = True, now
        return True

    def promote(self) -> None:
        self.good, self.failures = self.wanted, 0

    def _start_afresh(self, revision: Revision) -> None:
        known = self.records.get(revision.version)
        self.records[revision.version] = VersionHealth(
            revision, slowest_start_s=known.slowest_start_s if known else None
        )

    def _in_use(self, version: str, running: Container[str]) -> bool:
        return version in (self.wanted, self.good) or version in running


def _revision(spec: DeploymentSpec) -> Revision:
    return Revision(version=spec.version or "", template=spec.template, resources=spec.resources, roles=spec.roles)
