"""The report: one HTML file that needs no network."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from setpoint.backtest import formatting
from setpoint.backtest.comparison import Comparison
from setpoint.backtest.outcome import chart_means, chart_starts
from setpoint.backtest.scenario import Model
from setpoint.charts import plotly_js
from setpoint_schemas.times import format_duration

_PALETTE_SIZE = 8
_GOLDEN_ANGLE = 137.5  # Steps of this many degrees keep any number of hues apart.


def render_page(comparison: Comparison) -> str:
    scenario, assets = comparison.scenario, files(__package__) / "assets"
    trace, model = scenario.trace, scenario.model
    step_s = chart_starts(scenario).step
    data = {
        "start": trace.start,
        "step": step_s,
        "rate": chart_means(scenario, trace.arrivals),
        "capacity": None if model.hardware else model.capacity_rps,
        "latencies": _latency_charts(model),
        "warmUp": model.warm_up,
        "runs": [
            {"name": result.candidate.name, "replicas": curves.replicas, "ready": curves.ready, **curves.latency_s}
            for result in comparison.results
            if (curves := result.outcome.curves)
        ],
    }
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((assets / "report.html").read_text("utf-8")).render(
        comparison=comparison,
        formatting=formatting,
        colours=[*map(_colour, range(len(comparison.policies))), "var(--series-fixed)", "var(--series-bound)"],
        step=format_duration(step_s),
        max_hours=max(result.outcome.score.replica_hours for result in comparison.results) or 1,
        data=data,
        style=(assets / "report.css").read_text("utf-8"),
        script=(assets / "report.js").read_text("utf-8"),
        library=plotly_js().decode(),
    )


def _colour(index: int) -> str:
    if index < _PALETTE_SIZE:
        return f"var(--series-{index})"
    return f"hsl({(335 + (index - _PALETTE_SIZE) * _GOLDEN_ANGLE) % 360:g}, 65%, var(--further-lightness))"


def _latency_charts(model: Model) -> list[dict[str, str | float | None]]:
    if model.hardware is None:
        return [{"key": "wait", "title": "Longest wait", "limit": model.max_wait}]
    rank = f"p{model.objective * 100:.10g}"
    return [
        {"key": "ttft", "title": f"Time to first token, {rank}", "limit": model.max_ttft},
        {"key": "tpot", "title": f"Time per token, {rank}", "limit": model.max_tpot},
    ]
