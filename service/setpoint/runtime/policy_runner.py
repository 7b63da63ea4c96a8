"""Runs users' policies, so that one which raises, hangs or returns nonsense harms only itself."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import entry_points
from numbers import Real
from typing import Any

from setpoint.core.base.policy_call import PolicyCall
from setpoint.core.policies.custom_state import freeze
from setpoint.runtime.timed_threads import Overdue, TimedThreads
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import MAX_ERROR_CHARS, Refused, shown
from setpoint_schemas.messages import PolicyAnswer
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import MAX_COUNT

Policies = Mapping[str, Callable[[Any], Any]]
_Decided = tuple[dict[str, float], dict[str, bytes]]  # Counts and states, by deployment.

MAX_APP_STATE_BYTES = 512 * 1024  # As base64 it still fits in one event.


class PolicyRunner:
    def __init__(self, policies: Policies) -> None:
        self._policies = dict(policies)
        self._threads = TimedThreads()

    def answer(self, call: PolicyCall, ts: float) -> PolicyAnswer:
        """Calls the policy. Blocks for at most the call's time-out, and never raises."""
        outcome = self._run(call)
        if isinstance(outcome, str):
            error = outcome[:MAX_ERROR_CHARS].encode(errors="backslashreplace").decode()
            return PolicyAnswer(ts=ts, app=call.app, deployment=call.deployment, call=call.call, error=error)
        counts, states = outcome
        return PolicyAnswer(
            ts=ts, app=call.app, deployment=call.deployment, call=call.call, replicas=counts, states=states
        )

    def _run(self, call: PolicyCall) -> _Decided | str:
        if (policy := self._policies.get(call.name)) is None:
            return f"it is not registered in the worker ({suggest(call.name, self._policies)})"
        caller = (call.app, call.deployment)
        if self._threads.is_stuck(caller):
            return f"an earlier call passed its time-out of {format_duration(call.timeout_s)} and has not ended"
        try:
            return self._threads.run(caller, partial(_call, policy, call), call.timeout_s)
        except TimeoutError:
            return f"it took longer than its time-out of {format_duration(call.timeout_s)}"


def load_policies(named: Iterable[str] = ()) -> dict[str, Callable[[Any], Any]]:
    """Imports the policies of the entry point group `setpoint.policies`, and those given as `NAME=MODULE:ATTR`."""
    targets = {entry.name: entry.value for entry in entry_points(group="setpoint.policies")}
    for text in named:
        name, _, target = text.partition("=")
        if not name or ":" not in target:
            raise Refused(f"--policy: expected NAME=MODULE:ATTR, got {shown(text)}")
        targets[name] = target
    return {name: _import(name, target) for name, target in targets.items()}


def _import(name: str, target: str) -> Callable[[Any], Any]:
    try:
        policy: Callable[[Any], Any] = pkgutil.resolve_name(target)
    except Exception as error:
        hint = "; is its folder on PYTHONPATH?" if isinstance(error, ModuleNotFoundError) else ""
        raise Refused(f"policy {name}: cannot load {target}: {type(error).__name__}: {error}{hint}") from None
    if not callable(policy):
        raise Refused(f"policy {name}: {target} is not a function")
    return policy


def _call(policy: Callable[[Any], Any], call: PolicyCall) -> _Decided | str:
    names = set(call.contexts)  # Taken first, since the policy may change the dict that it is given.
    try:
        returned = policy(call.contexts if call.deployment is None else call.contexts[call.deployment])
        return _checked(returned, call.deployment, names)
    except Overdue:
        raise
    except Refused as error:
        return str(error)
    except BaseException as error:
        return f"it raised {type(error).__name__}: {error}"


def _checked(returned: object, deployment: str | None, names: set[str]) -> _Decided:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise Refused(f"it returned {shown(returned)} instead of (replicas, state)")
    counts, states = returned if deployment is None else ({deployment: part} for part in returned)
    counts = _by_deployment(counts, "counts", names)
    states = _by_deployment({} if states is None else states, "states", names)
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Real) or not 0 <= float(count) <= 1000 * MAX_COUNT:
            raise Refused(f"it returned {shown(count)} as the count for {name}")
    for name, state in states.items():
        if state is not None and not isinstance(state, dict):
            raise Refused(f"it returned {shown(state)} as the state for {name}, which must be a dict or None")
    frozen = {name: freeze(state) for name, state in states.items() if state}
    if sum(map(len, frozen.values())) > MAX_APP_STATE_BYTES:
        raise Refused(f"its states together are over the limit of {MAX_APP_STATE_BYTES // 1024} KB")
    return {name: float(count) for name, count in counts.items()}, frozen


def _by_deployment(returned: object, what: str, names: set[str]) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise Refused(f"it returned {shown(returned)} as its {what}, which must be a dict by deployment")
    if unknown := [name for name in returned if name not in names]:
        raise Refused(f"its {what} name {shown(unknown[0])}, which is not a deployment of this app")
    return dict(returned)
