"""A comparison in words and figures, the same for the terminal and for the page."""

from math import floor

from setpoint.backtest.candidates import DEFAULT_UTILISATION, PEER_METRICS
from setpoint.backtest.comparison import Comparison
from setpoint.backtest.jobs import Result
from setpoint.backtest.scenario import Model, Scenario
from setpoint_schemas.times import format_duration, format_time
from setpoint_schemas.values import MAX_COUNT

COLUMNS = ("Policy", "Setting", "Replica-hours", "Cost", "On time", "Wait p50", "Wait p95", "Wait p99", "Changes")

_SHORT_S = 12 * 3600


def cells(result: Result) -> list[str]:
    score = result.outcome.score
    row = [result.candidate.name, result.candidate.setting, f"{score.replica_hours:,.1f}", f"{score.cost:,.2f}"]
    if score.on_time is None or score.wait_s is None:
        return row + [""] * (len(COLUMNS) - len(row))
    waits = [format_duration(round(score.wait_s[rank], 1)) for rank in ("p50", "p95", "p99")]
    return [*row, _share(score.on_time), *waits, f"{score.changes:,}"]


def traffic(scenario: Scenario) -> str:
    trace = scenario.trace
    return (
        f"{trace.arrivals.sum():,.0f} requests in {format_duration(trace.seconds)} from {format_time(trace.start)}, "
        f"{_figure(trace.arrivals.mean())} a second on average."
    )


def level(model: Model) -> str:
    return f"{model.objective * 100:.10g}% of requests wait at most {format_duration(model.max_wait)}"


def assumptions(scenario: Scenario) -> list[tuple[str, str, str]]:
    """The model's settings, each as a label, a value, and the option to give if the value is only a default."""
    model = scenario.model
    top = "any number" if model.max_replicas == MAX_COUNT else model.max_replicas
    rows = [
        ("capacity_rps", "Capacity", f"{_figure(model.capacity_rps)} a second, for each replica", "--capacity"),
        ("service_time", "Service time", f"{format_duration(model.service_time)} a request", "--service-time"),
        ("startup", "Start-up", format_duration(model.startup), "--startup"),
        ("price", "Price", f"{model.price:g} a replica-hour", "--price"),
        ("max_replicas", "Replicas", f"from {model.min_replicas} to {top}", "--max-replicas"),
        ("objective", "Objective", level(model), "--objective, --max-wait"),
    ]
    if model.warm_up:
        rows.append(("warm_up", "Not scored", f"the first {format_duration(model.warm_up)}", "--warm-up"))
    return [(label, value, option if field in scenario.assumed else "") for field, label, value, option in rows]


def verdict(comparison: Comparison) -> str:
    best, fixed = comparison.best, comparison.fixed.outcome.score
    name, score = best.candidate.name, best.outcome.score
    if not score.meets_objective:
        return f"Nothing meets the objective. The nearest is {name}, with {_share(score.on_time or 0)} on time."
    if best is comparison.fixed:
        return "A fixed count, chosen in hindsight, is the cheapest way to meet the objective."
    saving = 1 - score.replica_hours / fixed.replica_hours if fixed.meets_objective and fixed.replica_hours else None
    against = "" if saving is None else f", at {saving:.0%} less than the best fixed count"
    return f"The cheapest that meets the objective is {name}{against}."


def remarks(comparison: Comparison) -> list[str]:
    said = [
        f"{result.candidate.name}: {result.outcome.failure}."
        for result in comparison.policies
        if result.outcome.failure
    ]
    if "capacity_rps" in comparison.scenario.assumed:
        said.append("The capacity is a guess from the traffic. Give --capacity before you trust the costs.")
    if comparison.scenario.trace.seconds < _SHORT_S:
        said.append("So short a trace says little, above all of a policy that learns. Several days say more.")
    peers = [result for result in comparison.policies if result.candidate.name in PEER_METRICS]
    if peers and comparison.tuned:
        said.append("Peers have their best target in hindsight, with their default windows and delays.")
        if missed := [result.candidate.name for result in peers if not result.outcome.score.meets_objective]:
            said.append(f"No target meets the objective for {', '.join(missed)}: the nearest is shown, at any cost.")
    elif peers:
        said.append(
            f"Peers aim at {DEFAULT_UTILISATION:.0%} of capacity. For a fair comparison, --tune finds their best."
        )
    return said


def _share(share: float) -> str:
    """A percentage, rounded down so that a miss never shows as the objective."""
    return f"{floor(share * 10_000 + 1e-6) / 100:.2f}%"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
