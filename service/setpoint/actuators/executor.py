"""One attempt at one command, and the reports that it leads to."""

from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from setpoint.actuators import instruments
from setpoint.actuators.backlog import PendingCommand
from setpoint.actuators.conflicts import WorkloadConflicts
from setpoint.actuators.limits import Limits, OverCap
from setpoint.actuators.watched import name_of, owner_fields, target_of
from setpoint.core.base.timing import backoff_s
from setpoint_schemas import Refused
from setpoint_schemas.commands import (
    Command,
    ConfigUpdate,
    InstanceLaunch,
    InstanceTerminate,
    ReplicaStart,
    Scale,
)
from setpoint_schemas.events import CommandResult, Event, LaunchFailed, ReplicaStatus, TerminateFailed
from setpoint_schemas.ports import Clock
from setpoint_schemas.ports.platform import Platform, Watched, WatchedNodes, WatchedPool

logger = structlog.get_logger()

_CALL_TIMEOUT_S = 120.0
_FIRST_RETRY_S = 1.0
_MAX_RETRY_S = 16.0
_MAX_ERROR_CHARS = 2000


@dataclass(frozen=True)
class Executor:
    """Checks a command against the limits and conflicts, and has the platform carry it out."""

    platform: Platform
    limits: Limits
    conflicts: WorkloadConflicts
    clock: Clock
    dry_run: bool

    def serves(self, watched: Watched) -> bool:
        owner = watched.pool if isinstance(watched, WatchedPool) else watched.app
        if not self.limits.allows(owner):
            return False
        return self.platform.selects_nodes() if isinstance(watched, WatchedNodes) else self.platform.serves(watched)

    async def attempt(self, pending: PendingCommand) -> Sequence[Event] | None:
        """Returns the events to report, or None if the command is to be tried again when it is next `due`."""
        command = pending.command
        if pending.superseded:
            _log_outcome(command, "superseded")
            return []
        if self.clock.now() > command.expires:
            _log_outcome(command, "expired", pending.last_error)
            return [self._result(command, f"expired: {pending.last_error}")] if pending.last_error else []
        try:
            async with self.clock.timeout(_CALL_TIMEOUT_S):
                return await self._carry_out(command)
        except Refused as error:
            _log_outcome(command, "refused", str(error))
            return [] if self.dry_run else self._refusal(command, error)
        except Exception as error:  # Whatever a platform does wrong, the other commands go on.
            cause = describe(error)
            _log_outcome(command, "retried", cause)
            pending.last_error = None if self.dry_run else cause
            pending.attempts += 1
            pending.due = self.clock.monotonic() + backoff_s(_FIRST_RETRY_S, pending.attempts, _MAX_RETRY_S)
            return None

    async def _carry_out(self, command: Command) -> Sequence[Event]:
        if isinstance(command, Scale):
            self.conflicts.check(target_of(command))
        await self.limits.check(command, self.platform, self.clock.now())
        if self.dry_run:
            _log_outcome(command, "dry_run")
            return []
        revealed = await self.platform.carry_out(command, self.clock.now())
        _log_outcome(command, "done")
        return [*revealed, self._result(command, None)] if isinstance(command, ConfigUpdate) else revealed

    def _result(self, command: Command, error: str | None) -> CommandResult:
        return CommandResult(ts=self.clock.now(), command=command.id, error=error, **owner_fields(target_of(command)))

    def _refusal(self, command: Command, error: Refused) -> list[Event]:
        """Returns the result, and the event that saves the core from waiting for a time-out."""
        result = self._result(command, describe(error))
        ts, message, code = result.ts, result.error, "ActuatorCap" if isinstance(error, OverCap) else "ActuatorRefused"
        match command:
            case ReplicaStart(app=app, deployment=deployment, replica=replica):
                return [result, ReplicaStatus(ts=ts, app=app, deployment=deployment, replica=replica, status="failed")]
            case InstanceTerminate(pool=pool, cloud_id=cloud_id):
                return [result, TerminateFailed(ts=ts, pool=pool, cloud_id=cloud_id, code=code, message=message)]
            case InstanceLaunch(pool=pool, request_id=request):
                failed = LaunchFailed(ts=ts, pool=pool, request_id=request, node_type="", code=code, message=message)
                return [result, *(replace(failed, node_type=node_type) for node_type in command.shape)]
        return [result]


def describe(error: BaseException) -> str:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error)[:_MAX_ERROR_CHARS] or type(error).__name__


def _log_outcome(command: Command, outcome: str, cause: str | None = None) -> None:
    instruments.commands.add(1, {"type": command.type, "outcome": outcome})
    named = ("replicas", "replica", "cloud_id", "shape")  # Not templates or config, which may hold secrets.
    fields = {name: getattr(command, name) for name in named if hasattr(command, name)}
    fields |= {"target": name_of(target_of(command)), "outcome": outcome, "reason": command.reason, "id": command.id}
    if cause:
        logger.warning(command.type, **fields, cause=cause)
    else:
        logger.info(command.type, **fields)
