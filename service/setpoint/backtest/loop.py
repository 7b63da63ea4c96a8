"""The closed loop: the model reports to the engine as a gateway and an actuator would, and obeys its commands."""

from collections.abc import Callable
from typing import Any

from setpoint.backtest.outcome import Outcome, ReplicaCounts, measure
from setpoint.backtest.queueing import Queue, Replicas
from setpoint.backtest.scenario import Scenario
from setpoint.core.base.policy_call import PolicyCall
from setpoint.runtime.local_driver import LocalDriver
from setpoint.runtime.policy_runner import Policies
from setpoint_schemas import Refused
from setpoint_schemas.commands import Scale
from setpoint_schemas.events import Apply, Metric, ScaleObserved
from setpoint_schemas.messages import PolicyAnswer

Progress = Callable[[float], None]  # Receives each further share of a run that is done.

_PROGRESS_STEPS = 2000
_MAX_INITIAL_FAILURES = 10


def run(scenario: Scenario, spec: dict[str, Any], policies: Policies, progress: Progress) -> Outcome:
    """Runs `spec`, an app with one deployment, over the whole trace."""
    model, seconds = scenario.model, scenario.trace.seconds
    queue, replicas = Queue(scenario), Replicas(scenario.initial_replicas, model.startup)
    autoscaler = _Autoscaler(spec, policies, scenario.trace.start)
    history = [ReplicaCounts(0, replicas.total, replicas.ready)]
    for first in range(0, seconds, _PROGRESS_STEPS * model.step):
        last = min(first + _PROGRESS_STEPS * model.step, seconds)
        for now in range(first, last, model.step):
            if (target := autoscaler.decide(now, queue, replicas)) is not None:
                replicas.scale(target, now)
                history.append(ReplicaCounts(now, replicas.total, replicas.ready))
            end = min(now + model.step, last)
            while queue.now < end:
                queue.serve(replicas.ready, replicas.next_ready(end))
                replicas.advance(queue.now)
                if replicas.ready != history[-1].ready:
                    history.append(ReplicaCounts(queue.now, replicas.total, replicas.ready))
        progress((last - first) / seconds)
    return measure(scenario, queue, history, autoscaler.failure)


class _Autoscaler:
    """The engine, given one tick for each report."""

    def __init__(self, spec: dict[str, Any], policies: Policies, start: int) -> None:
        self._app, (self._deployment,) = spec["app"], spec["deployments"]
        self._driver, self._start = LocalDriver(policies, _raise, self._count_answer), float(start)
        self._observed: tuple[int, int] | None = None
        self._calls = self._failed_calls = 0
        self._first_error = ""
        self._driver.engine.fold(Apply(ts=start, spec=spec), self._start)

    @property
    def failure(self) -> str | None:
        if not self._failed_calls:
            return None
        return f"{self._failed_calls} of {self._calls} calls changed nothing, the first because {self._first_error}"

    def decide(self, second: int, queue: Queue, replicas: Replicas) -> int | None:
        driver, ts, app, deployment = self._driver, self._start + second, self._app, self._deployment
        engine = driver.engine
        if self._observed != (observed := (replicas.total, replicas.ready)):
            self._observed = observed
            engine.fold(
                ScaleObserved(ts=ts, app=app, deployment=deployment, replicas=observed[0], ready=observed[1]), ts
            )
        if second:  # Before any time has passed, the model's empty queue would read as a measured zero.
            metric = Metric(
                ts=ts,
                app=app,
                deployment=deployment,
                source="gateway",
                ongoing=queue.ongoing,
                queued=queue.queued,
                requests=queue.requests,
                late=queue.late,
            )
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
