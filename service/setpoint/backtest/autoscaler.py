"""The real engine as the autoscaler of a modelled service."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from setpoint.backtest.models.service import Replicas
from setpoint.core.base.policy_call import PolicyCall
from setpoint.runtime.local_driver import LocalDriver
from setpoint.runtime.policy_runner import Policies
from setpoint_schemas import Refused
from setpoint_schemas.commands import Scale
from setpoint_schemas.events import Apply, Metric, ScaleObserved
from setpoint_schemas.messages import PolicyAnswer

Metrics = Callable[[float, str, str], Iterable[Metric]]  # From a time, an app and a deployment.

_MAX_INITIAL_FAILURES = 10


class Autoscaler(Protocol):
    def decide(self, second: int) -> int | None:
        """The new count at this second of the trace, or None for no change."""


class EngineAutoscaler:
    """Reports to the engine as sources and an actuator would, and gives the engine one tick for each report."""

    def __init__(self, spec: dict[str, Any], policies: Policies, start: int, replicas: Replicas, metrics: Metrics):
        self._app, (self._deployment,) = spec["app"], spec["deployments"]
        self._driver, self._start = LocalDriver(policies, _raise, self._count_answer), float(start)
        self._replicas, self._metrics = replicas, metrics
        self._observed: tuple[int, int] | None = None
        self._calls = self._failed_calls = 0
        self._first_error = ""
        self._driver.engine.fold(Apply(ts=start, spec=spec), self._start)

    @property
    def failure(self) -> str | None:
        if not self._failed_calls:
            return None
        return f"{self._failed_calls} of {self._calls} calls changed nothing, the first because {self._first_error}"

    def decide(self, second: int) -> int | None:
        driver, ts, app, deployment = self._driver, self._start + second, self._app, self._deployment
        engine = driver.engine
        if self._observed != (observed := (self._replicas.total, self._replicas.ready)):
            self._observed = observed
            engine.fold(
                ScaleObserved(ts=ts, app=app, deployment=deployment, replicas=observed[0], ready=observed[1]), ts
            )
        if second:  # Before any time has passed, the model's empty queue would read as a measured zero.
            for metric in self._metrics(ts, app, deployment):
                engine.fold(metric, ts)
        while engine.next_due() <= ts:
            driver.tick(ts)
        if not driver.commands:
            return None
        return next((command.replicas for command in reversed(driver.drain()) if isinstance(command, Scale)), None)

    def _count_answer(self, call: PolicyCall, answer: PolicyAnswer) -> None:
        self._calls += 1
        if answer.error is not None:
            self._failed_calls += 1
            self._first_error = self._first_error or answer.error
            if self._failed_calls == self._calls >= _MAX_INITIAL_FAILURES:
                raise Refused(f"policy {call.name}: every call fails, the first because {self._first_error}")


def _raise(owner: str, error: BaseException) -> None:
    raise error
