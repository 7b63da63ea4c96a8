"""The closed loop: the model reports to the engine as a gateway and an actuator would, and obeys its commands."""

from collections.abc import Callable
from typing import Any

from setpoint.backtest.outcome import Level, Outcome, measure
from setpoint.backtest.queueing import Queue, Replicas
from setpoint.backtest.scenario import Scenario
from setpoint.core.engine.engine import Engine
from setpoint.runtime.policy_runner import Policies, PolicyRunner
from setpoint_schemas import Refused
from setpoint_schemas.commands import Scale
from setpoint_schemas.events import Apply, Metric, ScaleObserved
from setpoint_schemas.messages import PolicyAnswer

Progress = Callable[[float], None]  # Told of each further share of a run that is done.

_PROGRESS_STEPS = 2000
_HOPELESS_CALLS = 10


def run(scenario: Scenario, spec: dict[str, Any], policies: Policies, progress: Progress) -> Outcome:
    """`spec` is that of an app with one deployment."""
    model, seconds = scenario.model, scenario.trace.seconds
    queue, replicas = Queue(scenario), Replicas(scenario.initial_replicas, model.startup)
    autoscaler = _Autoscaler(spec, policies, scenario.trace.start)
    levels = [Level(0, replicas.total, replicas.ready)]
    for first in range(0, seconds, _PROGRESS_STEPS * model.step):
        last = min(first + _PROGRESS_STEPS * model.step, seconds)
        for now in range(first, last, model.step):
            if (target := autoscaler.decide(now, queue, replicas)) is not None:
                replicas.scale(target, now)
                levels.append(Level(now, replicas.total, replicas.ready))
            end = min(now + model.step, last)
            while queue.now < end:
                queue.serve(replicas.ready, replicas.next_ready(end))
                replicas.advance(queue.now)
                if replicas.ready != levels[-1].ready:
                    levels.append(Level(queue.now, replicas.total, replicas.ready))
        progress((last - first) / seconds)
    return measure(scenario, queue, levels, autoscaler.failure)


class _Autoscaler:
    """The engine, given one tick for each report."""

    def __init__(self, spec: dict[str, Any], policies: Policies, start: int) -> None:
        self._app, (self._deployment,) = spec["app"], spec["deployments"]
        self._engine, self._runner, self._start = Engine(), PolicyRunner(policies), float(start)
        self._observed: tuple[int, int] | None = None
        self._calls = self._failed_calls = 0
        self._first_error = ""
        self._engine.fold(Apply(ts=start, spec=spec), self._start)

    @property
    def failure(self) -> str | None:
        if not self._failed_calls:
            return None
        return f"{self._failed_calls} of {self._calls} calls changed nothing, the first because {self._first_error}"

    def decide(self, second: int, queue: Queue, replicas: Replicas) -> int | None:
        engine, ts, app, deployment = self._engine, self._start + second, self._app, self._deployment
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
        target = None
        while engine.next_due() <= ts:
            effects = engine.tick(ts)
            if effects.faults:
                raise effects.faults[0].error
            for command in effects.commands:
                target = command.replicas if isinstance(command, Scale) else target
            for call in effects.calls:
                self._hear(self._runner.answer(call, ts), call.name)
        return target

    def _hear(self, answer: PolicyAnswer, name: str) -> None:
        self._calls += 1
        if answer.error is not None:
            self._failed_calls += 1
            self._first_error = self._first_error or answer.error
            if self._failed_calls == self._calls >= _HOPELESS_CALLS:
                raise Refused(f"policy {name}: every call fails, the first because {self._first_error}")
        self._engine.fold(answer, answer.ts)
