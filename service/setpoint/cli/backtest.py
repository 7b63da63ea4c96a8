"""`setpoint backtest`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from setpoint.cli.flags import argument
from setpoint.cli.output import complain
from setpoint.cli.replay import PolicyOptions
from setpoint_schemas import Refused
from setpoint_schemas.values import MAX_COUNT, Duration

if TYPE_CHECKING:
    from setpoint.backtest.jobs import Run
    from setpoint_schemas.specs import DeploymentSpec

_DAY_S = 86_400


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False, **more)


def backtest(
    trace: Annotated[
        Path | None,
        Argument(
            metavar="TRACE",
            help="CSV, JSON, an access log or a recording; may be gzip; - is stdin.",
        ),
    ] = None,
    example: Annotated[bool, Option("--example", help="Use generated traffic, and no TRACE.")] = False,
    spec: Annotated[list[Path] | None, _option("FILE", "Include this spec's policy. May be repeated.")] = None,
    deployment: Annotated[str | None, _option("APP/DEPLOYMENT", "Which, if a spec or recording has several.")] = None,
    policy: PolicyOptions = None,
    only: Annotated[
        str | None, _option("NAMES", "Of predictive, hpa, kpa, ray, skypilot, keda, llm-d and dynamo, run only these.")
    ] = None,
    tune: Annotated[bool, Option("--tune", help="Give each peer its best target. Takes ten times as long.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    html: Annotated[Path | None, _option("FILE", "Also write a report with charts, which works offline.")] = None,
    max_ttft: Annotated[str | None, _option("DURATION", "Model LLM servers, with this limit on a first token.")] = None,
    max_tpot: Annotated[str | None, _option("DURATION", "The same, with this limit on the mean time a token.")] = None,
    hardware: Annotated[
        str | None, _option("NAME", "Of an LLM server: a name, or figures. Default: llama2-70b-4xh100.")
    ] = None,
    prompt_tokens: Annotated[float | None, _option("MEAN", "If the trace has no tokens. Default: 1000.")] = None,
    output_tokens: Annotated[float | None, _option("MEAN", "If the trace has no tokens. Default: 200.")] = None,
    prompt_column: Annotated[str | None, _option("NAME", "The column that holds the prompt tokens.")] = None,
    output_column: Annotated[str | None, _option("NAME", "The column that holds the output tokens.")] = None,
    capacity: Annotated[float | None, _option("RPS", "Requests a second a replica. Default: a guess.")] = None,
    service_time: Annotated[str | None, _option("DURATION", "How long a request runs. Default: 10s.")] = None,
    startup: Annotated[str | None, _option("DURATION", "How long a replica takes to start. Default: 2m.")] = None,
    price: Annotated[float | None, _option("AMOUNT", "Of one replica for an hour. Default: 2.")] = None,
    max_wait: Annotated[str | None, _option("DURATION", "A request that waits longer is late. Default: 2s.")] = None,
    objective: Annotated[float | None, _option("SHARE", "The share that must be on time. Default: 0.99.")] = None,
    min_replicas: Annotated[int | None, _option("N", "Default: 1.", min=0, max=MAX_COUNT)] = None,
    max_replicas: Annotated[
        int | None, _option("N", "Default: no limit, or 500 LLM servers.", min=1, max=MAX_COUNT)
    ] = None,
    warm_up: Annotated[str | None, _option("DURATION", "Leave this much of the start out of the scores.")] = None,
    step: Annotated[str | None, _option("DURATION", "Between reports to the engine, 1s to 15s. Default: 5s.")] = None,
    kind: Annotated[
        Literal["requests", "count", "rate", "counter"] | None, Option(help="What a row of the trace holds.")
    ] = None,
    time_column: Annotated[str | None, _option("NAME", "The column that holds the times.")] = None,
    value_column: Annotated[str | None, _option("NAME", "The column that holds the counts or rates.")] = None,
    time_format: Annotated[
        str | None, _option("FORMAT", "day-first, month-first, seconds, milliseconds, spreadsheet, or as for strptime.")
    ] = None,
    timezone: Annotated[str, _option("ZONE", "Of the times that name none. Default: UTC.")] = "UTC",
    decimal: Annotated[Literal["point", "comma"] | None, Option(help="What comes before a fraction.")] = None,
    jobs: Annotated[int | None, _option("N", "How many processes to use. Default: one a core.", min=1)] = None,
) -> None:
    """Compare policies on your own traffic: what each would cost, and how long requests would wait. It needs no server.

    Example: setpoint backtest --example --html report.html
    """
    from setpoint.backtest.candidates import check_gauges, select_built_in
    from setpoint.backtest.comparison import compare
    from setpoint.backtest.hardware import parse_hardware
    from setpoint.backtest.page import render_page
    from setpoint.backtest.scenario import build_scenario, merge_settings, models_llm_servers
    from setpoint.backtest.traces import generated
    from setpoint.backtest.traces.files import read_trace
    from setpoint.backtest.traces.trace import MAX_SPAN_S, ReadOptions
    from setpoint.cli.backtest_table import progress_bar, show

    if example == (trace is not None):
        raise Refused("give either a TRACE, or --example to try it on generated traffic")
    if trace is not None and trace.suffix.lower() in (".yaml", ".yml"):
        raise Refused(f"{trace} looks like a spec, which goes after --spec; give it with a TRACE or --example")
    if html is not None:
        _check_report_path(html, [*(spec or ()), *([trace] if trace else ())])
    given = {
        "capacity_rps": _within("--capacity", capacity, 1e-6, 1e9),
        "service_time": _duration("--service-time", service_time, 0.001, 3600),
        "startup": _duration("--startup", startup, 0, _DAY_S),
        "price": _within("--price", price, 0, 1e9),
        "max_wait": _duration("--max-wait", max_wait, 0, _DAY_S),
        "objective": _within("--objective", objective, 0.01, 0.999999),
        "min_replicas": min_replicas,
        "max_replicas": max_replicas,
        "warm_up": _whole(_duration("--warm-up", warm_up, 0, MAX_SPAN_S)),
        "step": _whole(_duration("--step", step, 1, 15)),
        "hardware": None if hardware is None else parse_hardware(hardware),
        "max_ttft": _duration("--max-ttft", max_ttft, 0.001, 3600),
        "max_tpot": _duration("--max-tpot", max_tpot, 0.001, 3600),
        "prompt_tokens": _within("--prompt-tokens", prompt_tokens, 1, 1e7),
        "output_tokens": _within("--output-tokens", output_tokens, 1, 1e7),
    }
    own, first_spec = _own_policies(spec or [], deployment, tuple(policy or ()))
    settings = merge_settings(given, first_spec)
    llm_servers = models_llm_servers(settings)
    built_in = None if only is None else select_built_in(only, llm_servers)
    for job in own:
        check_gauges(job.candidate, llm_servers)
    options = ReadOptions(
        kind=kind,
        time_column=time_column,
        value_column=value_column,
        time_format=time_format,
        timezone=timezone,
        decimal=decimal,
        deployment=deployment,
        tokens=llm_servers,
        prompt_column=prompt_column,
        output_column=output_column,
    )
    with progress_bar() as progress:
        scenario = build_scenario(read_trace(trace, options) if trace else generated.example(llm_servers), settings)
        comparison = compare(scenario, own, built_in, tune=tune, processes=jobs, progress=progress)
    if as_json:
        print(json.dumps(comparison.document(), indent=2))
    else:
        show(comparison)
    if html is not None:
        html.write_text(render_page(comparison), encoding="utf-8", errors="replace")
        complain(f"the report is in {html}")


def _own_policies(
    files: list[Path], deployment: str | None, registered: tuple[str, ...]
) -> tuple[list["Run"], "DeploymentSpec | None"]:
    """The specs' policies, then the registered ones that no spec uses; and the first spec, for the model."""
    from setpoint.backtest.candidates import custom, from_specs
    from setpoint.backtest.jobs import Run
    from setpoint.cli.validate import checked_specs
    from setpoint.runtime.policy_runner import load_policies
    from setpoint_adapters.files.text import name_of

    candidates, first_spec = [], None
    for file in files:
        specs = [spec for _, spec in checked_specs([file])]
        name = file.name if [each.name for each in files].count(file.name) == 1 else str(file)
        try:
            candidate, spec = from_specs(name, specs, deployment)
        except Refused as error:
            raise Refused(f"{name_of(file)}: {error}") from None
        candidates.append(candidate)
        first_spec = first_spec or spec
    load_policies(registered)  # A wrong name is better found before a long trace is read.
    used = {(candidate.policy or {}).get("name") for candidate in candidates}
    candidates += [custom(name) for text in registered if (name := text.partition("=")[0]) not in used]
    return [Run(candidate, registered) for candidate in candidates], first_spec


def _check_report_path(report: Path, inputs: list[Path]) -> None:
    """Refuses a path that cannot take the report, before the long work begins."""
    if report.is_dir() or not report.parent.is_dir():
        raise Refused(f"--html: {report} must be a file in a folder that exists")
    if report.resolve() in [each.resolve() for each in inputs]:
        raise Refused(f"--html: the report would replace {report}, which is an input")


def _duration(option: str, written: str | None, low: float, high: float) -> float | None:
    return None if written is None else _within(option, argument(option, written, Duration), low, high, " seconds")


def _within(option: str, value: float | None, low: float, high: float, unit: str = "") -> float | None:
    if value is not None and not low <= value <= high:
        raise Refused(f"{option}: expected from {low:.10g} to {high:.10g}{unit}, got {value:.10g}")
    return value


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
