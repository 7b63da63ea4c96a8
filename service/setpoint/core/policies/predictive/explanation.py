"""The sentence that explains a decision. It is built only when somebody reads it."""

from setpoint.core.policies.predictive.token_costs import Traffic
from setpoint_schemas.times import format_duration


def describe(
    forecast: tuple[float, float, float, float, float],
    tokens: tuple[Traffic, float, float, float, float] | None,
    counts: tuple[int, int, int],
    on_time: float,
    uncounted: bool,
) -> str:
    (expected, startup_s, margin, backlog, replica_demand), (needed, kept, troubled) = forecast, counts
    if tokens:
        traffic, step_s, output_s, cache_s, prompt_s = tokens
        demand, capacity = f"work for {expected:.2f} replicas", f"a load of {replica_demand:.0%}"
        cache = f", {_ms(cache_s)} for a full cache" if cache_s else ""
        learned = (
            f"; the work is {traffic.prompt_tokens:.0f} prompt and {traffic.output_tokens:.0f} output tokens a second,"
            f" and a step takes {_ms(step_s)}, plus {_ms(output_s)} an output token{cache} and {_ms(prompt_s)} a prompt"
            " token"
        )
    else:
        demand, capacity = f"{expected:.2f} requests a second", f"{replica_demand:.4g} a replica"
        learned = "; no source counts requests, so the rate is a guess" if uncounted else ""
    queue = f" and a backlog of {backlog:.0f}" if backlog >= 1 else ""
    replaced = f", {troubled} of them in place of replicas that are behind" if troubled else ""
    hold = f" ({kept} stay until the fall is sure)" if kept > needed else ""
    return (
        f"The forecast is {demand} in {format_duration(startup_s)}, plus a margin of {margin:.2f}{queue}, which at"
        f" {capacity} needs {needed}{replaced}{hold}, with {on_time:.1%} on time{learned}"
    )


def _ms(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.3g}'):g} ms"
