"""A whole backtest: every contender on one scenario, beside the baselines."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, to_builtins

from setpoint.backtest.baselines import lower_bound
from setpoint.backtest.contenders import BUILT_IN, PEER_METRICS, USUAL_UTILISATION, Contender, peer, predictive
from setpoint.backtest.jobs import Entry, Fix, Job, Run, Tune
from setpoint.backtest.loop import Progress
from setpoint.backtest.parallel import run_jobs
from setpoint.backtest.scenario import Scenario


class Comparison(Struct, frozen=True):
    scenario: Scenario
    tuned: bool
    policies: list[Entry]
    fixed: Entry
    bound: Entry

    @property
    def entries(self) -> list[Entry]:
        return [*self.policies, self.fixed, self.bound]

    @property
    def best(self) -> Entry:
        return min([self.fixed, *self.policies], key=Entry.rank)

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
            "best": self.best.contender.name if self.best.outcome.score.meets_objective else None,
            "results": [
                {"name": entry.contender.name, "setting": entry.contender.setting, "policy": entry.contender.policy}
                | to_builtins(entry.outcome.score)
                | {"failure": entry.outcome.failure}
                for entry in self.entries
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
        usual = Run(peer(name, PEER_METRICS[name][0], USUAL_UTILISATION, model))
        groups.append([usual, *(Tune(name, metric) for metric in PEER_METRICS[name] if tune)])
    groups.append([Fix()])
    entries = iter(run_jobs([job for group in groups for job in group], scenario, processes, progress))
    *policies, fixed = [min([next(entries) for _ in group], key=Entry.rank) for group in groups]
    return Comparison(scenario, tune, policies, fixed, Entry(Contender("lower bound", "", {}), lower_bound(scenario)))
