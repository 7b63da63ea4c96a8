"""The pieces of a backtest, each of which can run in a process of its own."""

import sys
from contextlib import redirect_stdout
from math import inf, sqrt

from msgspec import Struct

from setpoint.backtest.baselines import best_fixed
from setpoint.backtest.contenders import Contender, peer
from setpoint.backtest.loop import Progress, run
from setpoint.backtest.outcome import Outcome
from setpoint.backtest.scenario import Scenario
from setpoint.runtime.policy_runner import load_policies

_UTILISATIONS = (0.01, 2.0)  # A target for the load may pass 1, since the load includes the queue.
_HALVINGS = 8  # They leave the target within about 2% of the highest that meets the objective.


class Entry(Struct, frozen=True):
    contender: Contender
    outcome: Outcome

    def rank(self) -> tuple[float, float]:
        """The cheapest that meets the objective comes first. Of those that miss it, the nearest does."""
        score = self.outcome.score
        return -inf if score.meets_objective else -(score.on_time or 0), score.replica_hours


class Run(Struct, frozen=True):
    contender: Contender
    registered: tuple[str, ...] = ()  # Functions do not travel between processes, but their names do.

    @property
    def runs(self) -> int:
        return 1

    def __call__(self, scenario: Scenario, progress: Progress) -> Entry:
        is_custom = (self.contender.policy or {}).get("type") == "custom"
        with redirect_stdout(sys.stderr):  # What a policy prints must not end up among the results.
            policies = load_policies(self.registered) if is_custom else {}
            return Entry(self.contender, run(scenario, self.contender.spec(scenario), policies, progress))


class Tune(Struct, frozen=True):
    """Finds a peer's best target in hindsight, by bisection."""

    name: str
    metric: str

    @property
    def runs(self) -> int:
        return _HALVINGS

    def __call__(self, scenario: Scenario, progress: Progress) -> Entry:
        (low, high), tried = _UTILISATIONS, []
        for _ in range(_HALVINGS):
            middle = sqrt(low * high)
            tried.append(Run(peer(self.name, self.metric, middle, scenario.model))(scenario, progress))
            low, high = (middle, high) if tried[-1].outcome.score.meets_objective else (low, middle)
        return min(tried, key=Entry.rank)


class Fix(Struct, frozen=True):
    """Finds the best constant count in hindsight."""

    @property
    def runs(self) -> int:
        return 1

    def __call__(self, scenario: Scenario, progress: Progress) -> Entry:
        count, outcome = best_fixed(scenario)
        progress(1)
        return Entry(Contender("fixed", f"always {count}", {"min_replicas": count, "max_replicas": count}), outcome)


Job = Run | Tune | Fix
