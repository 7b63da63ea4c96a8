"""A comparison in words and figures, the same for the terminal and for the page."""

from math import floor

from setpoint.backtest.candidates import DEFAULT_UTILISATION, PEER_METRICS
from setpoint.backtest.comparison import Comparison
from setpoint.backtest.jobs import Result
from setpoint.backtest.scenario import Model, Scenario, option_for
from setpoint_schemas.errors import counted
from setpoint_schemas.times import format_duration, format_time
from setpoint_schemas.values import MAX_COUNT

_SHORT_S = 12 * 3600
_WAIT_RANKS = ("p50", "p95", "p99")
_TOKEN_RANKS = ("p50", "p99")


def columns(model: Model) -> list[str]:
    if model.hardware:
        latencies = [f"{name} {rank}" for name in ("TTFT", "TPOT") for rank in _TOKEN_RANKS]
    else:
        latencies = [f"Wait {rank}" for rank in _WAIT_RANKS]
    return ["Policy", "Setting", "Replica-hours", "Cost", "On time", *latencies, "Changes"]


def cells(result: Result, model: Model) -> list[str]:
    score = result.outcome.score
    row = [result.candidate.name, result.candidate.setting, f"{score.replica_hours:,.1f}", f"{score.cost:,.2f}"]
    if score.on_time is None or score.wait_s is None:
        return row + [""] * (len(columns(model)) - len(row))
    if model.hardware:
        latencies = [
            _latency(seconds[rank]) if seconds else ""
            for seconds in (score.ttft_s, score.tpot_s)
            for rank in _TOKEN_RANKS
        ]
    else:
        latencies = [format_duration(round(score.wait_s[rank], 1)) for rank in _WAIT_RANKS]
    return [*row, _share(score.on_time), *latencies, f"{score.changes:,}"]


def traffic(scenario: Scenario) -> str:
    trace = scenario.trace
    return (
        f"{trace.arrivals.sum():,.0f} requests in {format_duration(trace.seconds)} from {format_time(trace.start)}, "
        f"{_figure(trace.arrivals.mean())} a second on average."
    )


def level(model: Model) -> str:
    share = f"{model.objective * 100:.10g}% of requests"
    if model.hardware is None:
        return f"{share} wait at most {format_duration(model.max_wait)}"
    limits = {"get a first token within {} (TTFT)": model.max_ttft, "average at most {} a token (TPOT)": model.max_tpot}
    promises = [text.format(_latency(limit)) for text, limit in limits.items() if limit is not None]
    return f"{share} {', and as many '.join(promises)}"


def assumptions(scenario: Scenario) -> list[tuple[str, str, list[str]]]:
    """The model's settings, each as a label, a value, and the options for whatever in it is only a default."""
    model = scenario.model
    top = "any number" if model.max_replicas == MAX_COUNT else model.max_replicas
    if model.hardware:
        rows = [
            ("Hardware", model.hardware.name, ["hardware"]),
            ("Prompts", f"{model.prompt_tokens:,.0f} tokens on average", ["prompt_tokens"]),
            ("Outputs", f"{model.output_tokens:,.0f} tokens on average", ["output_tokens"]),
        ]
    else:
        rows = [
            ("Capacity", f"{_figure(model.capacity_rps)} a second, for each replica", ["capacity_rps"]),
            ("Service time", f"{format_duration(model.service_time)} a request", ["service_time"]),
        ]
    rows += [
        ("Start-up", format_duration(model.startup), ["startup"]),
        ("Price", f"{model.price:g} a replica-hour", ["price"]),
        ("Replicas", f"from {model.min_replicas} to {top}", ["max_replicas"]),
        ("Objective", level(model), ["objective", "max_wait", "max_ttft", "max_tpot"]),
    ]
    if model.warm_up:
        rows.append(("Not scored", f"the first {format_duration(model.warm_up)}", []))
    return [
        (label, value, [option_for(field) for field in fields if field in scenario.assumed])
        for label, value, fields in rows
    ]


def verdict(comparison: Comparison) -> str:
    best, fixed = comparison.best, comparison.fixed.outcome.score
    name, score = best.candidate.name, best.outcome.score
    if not score.meets_objective:
        nearest = f"The nearest is {name}, with {_share(score.on_time or 0)} on time."
        return f"Nothing meets the objective, because {_obstacle(comparison.scenario)}. {nearest}"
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
    if "hardware" in comparison.scenario.assumed:
        said.append("The hardware is only a default. Give --hardware before you trust the costs.")
    if comparison.scenario.trace.seconds < _SHORT_S:
        said.append("So short a trace says little, above all of a policy that learns. Several days say more.")
    peers = [result for result in comparison.policies if result.candidate.name in PEER_METRICS]
    if peers and comparison.tuned:
        said.append("Peers have their best target in hindsight, with their default windows and delays.")
    elif peers:
        said.append(
            f"Peers aim at {DEFAULT_UTILISATION:.0%} of capacity. For a fair comparison, --tune finds their best."
        )
    if rivals := [result for result in comparison.policies if result.candidate.rival]:
        said.append("Rivals are our models of their algorithms, each with its best setting in hindsight.")
    missed = [result.candidate.name for result in (*peers, *rivals) if not result.outcome.score.meets_objective]
    if missed and comparison.tuned:
        said.append(f"No target meets the objective for {', '.join(missed)}: the nearest is shown, at any cost.")
    return said


def baselines(comparison: Comparison) -> str:
    """What the rows that are not policies stand for."""
    if comparison.fixed.outcome.score.meets_objective:
        fixed = "The fixed count is the smallest that meets the objective."
    else:
        fixed = f"No fixed count meets the objective, because {_obstacle(comparison.scenario)}."
    bound = " The lower bound has replicas that start at once and are always full." if comparison.bound else ""
    return fixed + bound


def limits(model: Model) -> list[str]:
    """How the model differs from a real service."""
    if model.hardware:
        own = [
            "The speed of the hardware is a linear fit. There is no prefix cache and no speculative decoding.",
            "The router sees every queue at once, and sends each request to the shortest.",
            "A client gives up after a minute in a queue, or twice the first token's limit if that is longer.",
        ]
    else:
        own = ["Requests are all alike, share one queue and never give up. A fuller replica is no slower."]
    return [
        *own,
        "No client retries, and replicas never fail or run short.",
        "Where the trace has counts in bins, bursts shorter than a bin are unknown.",
        f"Policies get a report, and can decide, only every {format_duration(model.step)}.",
    ]


def _obstacle(scenario: Scenario) -> str:
    """Why no fixed count meets the objective."""
    if (share := scenario.attainable_share()) < scenario.model.objective:
        return f"only {_share(share)} of the requests would be on time even on an idle replica"
    return f"the cap of {counted(scenario.model.max_replicas, 'replica')} is too low"


def _share(share: float) -> str:
    """A percentage, rounded down so that a miss never shows as the objective."""
    return f"{floor(share * 10_000 + 1e-6) / 100:.2f}%"


def _latency(seconds: float) -> str:
    return f"{_figure(seconds * 1000)}ms" if seconds < 1 else format_duration(seconds)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
