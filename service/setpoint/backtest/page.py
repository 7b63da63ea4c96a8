"""The report: one HTML file that needs no network."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from setpoint.backtest import formatting
from setpoint.backtest.comparison import Comparison
from setpoint.backtest.outcome import chart_means, chart_starts
from setpoint.charts import plotly_js
from setpoint_schemas.times import format_duration


def render_page(comparison: Comparison) -> str:
    scenario, assets = comparison.scenario, files(__package__) / "assets"
    trace, model = scenario.trace, scenario.model
    step_s = chart_starts(trace.seconds).step
    data = {
        "start": trace.start,
        "step": step_s,
        "rate": chart_means(trace.arrivals),
        "capacity": model.capacity_rps,
        "maxWait": model.max_wait,
        "warmUp": model.warm_up,
        "runs": [
            {"name": result.candidate.name, "replicas": curves.replicas, "wait": curves.wait_s}
            for result in comparison.results
            if (curves := result.outcome.curves)
        ],
    }
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((assets / "report.html").read_text("utf-8")).render(
        comparison=comparison,
        formatting=formatting,
        step=format_duration(step_s),
        max_hours=max(result.outcome.score.replica_hours for result in comparison.results) or 1,
        data=data,
        style=(assets / "report.css").read_text("utf-8"),
        script=(assets / "report.js").read_text("utf-8"),
        library=plotly_js().decode(),
    )
