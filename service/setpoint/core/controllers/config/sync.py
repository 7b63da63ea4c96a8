"""Keeps a serving backend's settings in step with the spec."""

from math import inf

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.base.timing import backoff_s
from setpoint.core.controllers.config.compare import Difference, compare, removed_root
from setpoint.core.controllers.config.tree import ABSENT, leaves, lookup, same, under
from setpoint.core.controllers.config.unordered import in_order_of
from setpoint_schemas.commands import ConfigUpdate
from setpoint_schemas.conditions import Condition, Wait
from setpoint_schemas.config_paths import join_path
from setpoint_schemas.errors import refusal
from setpoint_schemas.events import CommandResult, ConfigObserved
from setpoint_schemas.replica_status import ConfigStatus
from setpoint_schemas.specs import ConfigRules, DeploymentSpec
from setpoint_schemas.values import Opaque

RESULT_TIMEOUT_S = 300.0
FIRST_BACKOFF_S = 30.0
MAX_BACKOFF_S = 3600.0
BACKOFF_RESET_S = 600.0  # Once the config has been in step for this long, earlier attempts are forgotten.
# After this many attempts, drift means another writer, and a value that outlives its removal is a default.
MAX_QUIET_ATTEMPTS = 3
MAX_PATHS_SHOWN = 20


def check_config(old: DeploymentSpec | None, new: DeploymentSpec) -> None:
    """Raises `Refused` for a change that the backend cannot honour. The message starts with the field's name."""
    for path, needs in new.config_rules.requires.items():
        missing = [need for need in needs if lookup(new.config, need) in (ABSENT, None)]
        if missing and lookup(new.config, path) not in (ABSENT, None):
            raise refusal(f"config.{path}", f"it requires {', '.join(missing)}, which must be set too")
    if old is None:
        return
    for path in (*old.config_rules.immutable, *new.config_rules.immutable):
        before = lookup(old.config, path)
        newly_managed = before is ABSENT and path not in old.config_rules.immutable
        if not newly_managed and not _same_under(path, before, lookup(new.config, path), new.config_rules):
            raise refusal(f"config.{path}", "it is immutable, by config_rules; use a new deployment for a new value")


class PendingUpdate(Struct, frozen=True):
    """A `config.update` that awaits its result."""

    command: str
    values: Opaque
    unset: list[str]


class ConfigSync(Struct, rename=stored_names.CONFIG_SYNC):
    """One deployment's config: what is wanted, what was applied, what was observed, and the update in flight."""

    wanted: Opaque = {}
    rules: ConfigRules = ConfigRules()
    applied: Opaque = {}  # The values that Setpoint has set, by path.
    unconfirmed: list[str] = []  # The paths of updates that got no result.
    observed: Opaque | None = None
    observed_at: float | None = None
    busy: bool = False
    fresh: bool = False  # `observed` is later than the last update.
    compared: bool = False  # Nothing has changed since a comparison that left nothing to send.
    update: PendingUpdate | None = None
    sent_at: float = -inf
    result_ts: float = -inf
    accepted: list[str] = []  # The paths of the last update, until the backend is seen to have kept them.
    attempts: int = 0
    in_step_since: float = inf
    condition: Condition | None = None

    def recover(self, spec: DeploymentSpec) -> None:
        """Assumes after a loss of state that the spec was applied, so that no `input_only` path is sent again."""
        if spec.mode == "active":
            self._apply(spec)
            self.applied = dict(leaves(spec.config))

    def fold(self, event: ConfigObserved | CommandResult, spec: DeploymentSpec, now: float) -> bool:
        """Returns whether the event calls for a tick."""
        if isinstance(event, CommandResult):
            if self.update is not None and event.command == self.update.command:
                self._record_result(self.update, event, now)
            return False
        if event.ts < self.result_ts:
            return False
        self.observed_at = now
        if self.fresh and event.busy == self.busy and same(event.config, self.observed):
            return False
        self.observed, self.busy, self.fresh, self.compared = event.config, event.busy, self.update is None, False
        return self.fresh and not self.busy

    def reconcile(self, spec: DeploymentSpec, tick: DeploymentTick) -> None:
        """Sends an update if one is due. The deployment calls this at each of its ticks, except in shadow mode."""
        if spec.config is not self.wanted:
            self._apply(spec)
        if self.update is not None:
            tick.watch(deadline := self.sent_at + RESULT_TIMEOUT_S)
            if tick.timed_out(deadline):
                self._time_out(self.update, tick.now)
        if self.compared or self.observed is None or self.busy or not self.fresh:
            return
        self._forget_removed(self.observed)
        difference = self.difference(spec)
        self._check_convergence(difference, tick.now)
        if not difference.paths:
            self.applied, self.unconfirmed, self.compared = dict(leaves(self.wanted)), [], True
            return
        # A value that needed no sending counts as applied too, so that it is corrected and removed like any other.
        self.applied |= {path: value for path, value in leaves(self.wanted) if path not in difference.edited}
        if tick.now < self._retry_at or tick.full:
            tick.requeue_at(max(self._retry_at, tick.now))
        else:
            self._send(difference, tick)

    def difference(self, spec: DeploymentSpec) -> Difference:
        """The changes that this spec calls for. Until the backend has reported, they follow from the last spec."""
        if self.observed is None:
            return compare(dict(leaves(self.wanted)), spec.config, self.wanted, spec.config_rules)
        return compare(self.applied, spec.config, self.observed, spec.config_rules, set(self.unconfirmed))

    def conditions(self, spec: DeploymentSpec, now: float) -> list[Condition]:
        return [] if self.condition is None else [self.condition]

    def waits(self, spec: DeploymentSpec, now: float) -> list[Wait]:
        if self.update is not None:
            return [Wait("the result of a config update", self.sent_at + RESULT_TIMEOUT_S)]
        if not spec.config and not self.applied:
            return []
        if not self.fresh:
            return [Wait("a report of the backend's config")]
        if self.busy:
            return [Wait("the backend to finish a change")]
        if not self.compared and now < self._retry_at:
            return [Wait("the next attempt at a config update", self._retry_at)]
        return []

    def status(self, spec: DeploymentSpec) -> ConfigStatus | None:
        if not spec.config and not self.applied:
            return None
        if self.observed is None:
            return ConfigStatus(in_step=None)
        difference = self.difference(spec)
        differing = sorted(difference.paths + difference.immutable)
        return ConfigStatus(
            in_step=not differing, differing=differing[:MAX_PATHS_SHOWN], busy=self.busy, observed_at=self.observed_at
        )

    @property
    def _retry_at(self) -> float:
        if self.condition is None or not self.attempts:
            return -inf
        return self.sent_at + backoff_s(FIRST_BACKOFF_S, self.attempts, MAX_BACKOFF_S)

    def _apply(self, spec: DeploymentSpec) -> None:
        if spec.config_rules != self.rules or not same(spec.config, self.wanted):
            self.attempts, self.condition, self.accepted, self.compared = 0, None, [], False
        self.wanted, self.rules = spec.config, spec.config_rules

    def _send(self, difference: Difference, tick: DeploymentTick) -> None:
        reason = "edit" if difference.edited or difference.unset else "drift"
        header = tick.next_header(reason, RESULT_TIMEOUT_S)
        command = tick.send_command(ConfigUpdate(**header, set=difference.values, unset=difference.unset))
        self.update, self.fresh = PendingUpdate(command.id, command.set, command.unset), False
        self.sent_at, self.attempts = tick.now, self.attempts + 1
        tick.watch(command.expires)

    def _record_result(self, update: PendingUpdate, result: CommandResult, now: float) -> None:
        self.update, self.result_ts = None, result.ts
        if result.error is not None:
            self._report_not_converging(f"The backend refused a config update: {result.error[:300]}", now)
            return
        self.accepted = [*update.values, *update.unset]
        self.unconfirmed = [path for path in self.unconfirmed if path not in update.values]
        # A removed path stays in `applied` until it is seen to have gone, if it can be seen at all.
        self.applied = update.values | {
            path: value
            for path, value in self.applied.items()
            if path not in update.values
            and not (under(path, update.unset) and (under(path, self.rules.input_only) or not self.wanted))
        }

    def _time_out(self, update: PendingUpdate, now: float) -> None:
        """Gives up on a result. The update may have been carried out, so its paths count as applied, unconfirmed."""
        self.update = None
        self.applied |= update.values
        uncertain = (path for path in self.applied if path in update.values or under(path, update.unset))
        self.unconfirmed = sorted({*self.unconfirmed, *uncertain})
        self._report_not_converging("A config update got no result", now)

    def _forget_removed(self, observed: Opaque) -> None:
        """Forgets the paths whose removal worked. Any value there but the applied one is the backend's default."""
        for path, value in list(self.applied.items()):
            if removed_root(path, self.wanted) in self.accepted and (
                self.attempts >= MAX_QUIET_ATTEMPTS or not same(value, lookup(observed, path))
            ):
                del self.applied[path]

    def _check_convergence(self, difference: Difference, now: float) -> None:
        if now - self.in_step_since >= BACKOFF_RESET_S:
            self.attempts = 0
        self.in_step_since = inf if difference.paths else min(self.in_step_since, now)
        discarded = sorted(set(difference.paths).intersection(self.accepted)) if self.attempts else []
        self.accepted = []
        if discarded:
            self._report_not_converging(
                f"The backend accepted a change to {_listed(discarded)}, but did not keep it", now
            )
        elif difference.drifted and self.attempts >= MAX_QUIET_ATTEMPTS and self.condition is None:
            self._report_not_converging(f"Something else keeps changing {_listed(list(difference.drifted))}", now)
        elif difference.immutable and not difference.paths:
            self._report_not_converging(
                f"The backend has another value for {_listed(difference.immutable)}, which is immutable", now
            )
        elif not difference.paths:
            self.condition = None

    def _report_not_converging(self, sentence: str, now: float) -> None:
        since = now if self.condition is None else self.condition.since
        self.condition = Condition("ConfigNotConverging", since, f"{sentence.rstrip('.')}.")


def _same_under(path: str, before: object, after: object, rules: ConfigRules) -> bool:
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return all(_same_under(f"{path}.{join_path([key])}", before[key], after[key], rules) for key in before)
    return same(before, in_order_of(before, after, same) if under(path, rules.unordered) else after)


def _listed(paths: list[str]) -> str:
    named = ", ".join(path[:100] for path in paths[:3])
    return named if len(paths) <= 3 else f"{named} and {len(paths) - 3} more"
