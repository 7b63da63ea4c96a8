"""A whole backtest: every candidate on one scenario, beside the baselines."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, to_builtins

from setpoint.backtest.baselines import lower_bound
from setpoint.backtest.candidates import BUILT_IN, DEFAULT_UTILISATION, PEER_METRICS, Candidate, peer, predictive
from setpoint.backtest.jobs import FixedBaseline, Job, Result, Run, Tune, run_jobs
from setpoint.backtest.loop import Progress
from setpoint.backtest.scenario import Scenario


class Comparison(Struct, frozen=True):
    scenario: Scenario
    tuned: bool
    policies: list[Result]
    fixed: Result
    bound: Result

    @property
    def results(self) -> list[Result]:
        return [*self.policies, self.fixed, self.bound]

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
    built_in: Collection[str] = BUILT_IN,
    *,
    tune: bool = False,
    processes: int | None = None,
    progress: Progress = lambda share: None,
) -> Comparison:
    model, peers = scenario.model, [name for name in PEER_METRICS if name in built_in]
    groups: list[list[Job]] = [[job] for job in own]
    if "predictive" in built_in:
        groups.append([Run(predictive(model))])
    for name in peers:
        usual = Run(peer(name, PEER_METRICS[name][0], DEFAULT_UTILISATION, model))
        groups.append([usual, *(Tune(name, metric) for metric in PEER_METRICS[name] if tune)])
    groups.append([FixedBaseline()])
    results = iter(run_jobs([job for group in groups for job in group], scenario, processes, progress))
    *policies, fixed = [min([next(results) for _ in group], key=Result.rank) for group in groups]
    return Comparison(scenario, tune, policies, fixed, Result(Candidate("lower bound", "", {}), lower_bound(scenario)))
