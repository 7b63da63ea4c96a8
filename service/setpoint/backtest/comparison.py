"""A whole backtest: every candidate on one scenario, beside the baselines."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, to_builtins

from setpoint.backtest.candidates import (
    BUILT_IN,
    DEFAULT_UTILISATION,
    PEER_METRICS,
    RIVAL_METRICS,
    Candidate,
    peer,
    predictive,
)
from setpoint.backtest.jobs import FixedBaseline, Job, Result, Run, Tune, run_jobs
from setpoint.backtest.loop import Progress
from setpoint.backtest.models.shared_queue import lower_bound
from setpoint.backtest.scenario import Model, Scenario

_USUAL_METRICS = 2


class Comparison(Struct, frozen=True):
    scenario: Scenario
    tuned: bool
    policies: list[Result]
    fixed: Result
    bound: Result | None  # LLM servers have none.

    @property
    def results(self) -> list[Result]:
        return [*self.policies, self.fixed, *([self.bound] if self.bound else [])]

    @property
    def best(self) -> Result:
        return min([self.fixed, *self.policies], key=Result.rank)

    def document(self) -> dict[str, Any]:
        """What `--json` prints."""
        trace = self.scenario.trace
        return {
            "trace": {
                "name": trace.name,
                "start": trace.start,
                "seconds": trace.seconds,
                "requests": round(trace.arrivals.sum()),
                "notes": trace.notes,
            },
            "model": to_builtins(self.scenario.model),
            "assumed": self.scenario.assumed,
            "tuned": self.tuned,
            "best": self.best.candidate.name if self.best.outcome.score.meets_objective else None,
            "results": [
                {"name": result.candidate.name, "setting": result.candidate.setting, "policy": result.candidate.policy}
                | to_builtins(result.outcome.score)
                | {"failure": result.outcome.failure}
                for result in self.results
            ],
        }


def compare(
    scenario: Scenario,
    own: Sequence[Run] = (),
    built_in: Collection[str] | None = None,
    *,
    tune: bool = False,
    processes: int | None = None,
    progress: Progress = lambda share: None,
) -> Comparison:
    """`built_in` defaults to the default policy with the peers, or on LLM servers with the rivals."""
    model = scenario.model
    if built_in is None:
        built_in = ["predictive", *(RIVAL_METRICS if model.hardware else PEER_METRICS)]
    groups: list[list[Job]] = [[job] for job in own]
    groups += [jobs_for(name, model, tune=tune) for name in BUILT_IN if name in built_in]
    groups.append([FixedBaseline()])
    results = iter(run_jobs([job for group in groups for job in group], scenario, processes, progress))
    *policies, fixed = [min([next(results) for _ in group], key=Result.rank) for group in groups]
    bound = None if model.hardware else Result(Candidate("lower bound", "", {}), lower_bound(scenario))
    return Comparison(scenario, tune or model.hardware is not None, policies, fixed, bound)


def jobs_for(name: str, model: Model, *, tune: bool) -> list[Job]:
    """The jobs of one built-in policy, the best of which makes its row.

    LLM servers have no capacity from which to take a default target, so there every setting is tuned, and `tune` adds
    the further metrics of each.
    """
    if name == "predictive":
        return [Run(predictive(model))]
    metrics = (PEER_METRICS | RIVAL_METRICS)[name]
    if model.hardware:
        return [Tune(name, metric) for metric in (metrics if tune else metrics[:_USUAL_METRICS])]
    usual = Run(peer(name, metrics[0], DEFAULT_UTILISATION, model))
    return [usual, *(Tune(name, metric) for metric in metrics if tune)]
