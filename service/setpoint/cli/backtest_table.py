"""A backtest as a table, and the progress towards it."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from setpoint.backtest import formatting
from setpoint.backtest.comparison import Comparison
from setpoint.backtest.loop import Progress
from setpoint.cli.output import printable

_UNLIMITED = 1000


class _Output(Console):
    def __init__(self, width: int | None = None) -> None:
        super().__init__(width=width, markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # To end as every other command does.


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Shows progress on stderr, if stderr is a terminal."""
    console = Console(stderr=True)
    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda share: bar.update(task, description="Backtesting", total=1, advance=share)


def show(comparison: Comparison) -> None:
    console, scenario = _Output(), comparison.scenario
    console.soft_wrap = not console.is_terminal  # A pipe gets one line to grep.
    console.print(printable(f"Backtest of {scenario.trace.name}"), style="bold")
    for line in (formatting.traffic(scenario), *scenario.trace.notes):
        console.print(printable(line))
    console.print()
    for label, value, options in formatting.assumptions(scenario):
        defaults = f" (default; {', '.join(options)})" if options else ""
        console.print(Text.assemble(f"{label:14}{value}", (defaults, "dim")))
    console.print()
    # A figure that is cut short misleads, so on a narrow terminal the table's lines run over instead.
    table, unlimited = _table(comparison), _Output(_UNLIMITED)
    if console.is_terminal and unlimited.measure(table).maximum > console.width:
        table.padding = 0
    unlimited.print(table)
    console.print()
    console.print(printable(formatting.verdict(comparison)), style="bold")
    for remark in formatting.remarks(comparison):
        console.print(printable(remark))


def _table(comparison: Comparison) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    model = comparison.scenario.model
    for index, column in enumerate(formatting.columns(model)):
        table.add_column(column.replace("-", "-\n").replace(" p", "\np"), justify="left" if index < 2 else "right")
    table.add_column("Met")
    for result in comparison.results:
        met = result.outcome.score.meets_objective
        style = "bold green" if met and result is comparison.best else "dim" if met is None else None
        cells = formatting.cells(result, model)
        table.add_row(*map(printable, cells), {True: "yes", False: "no", None: ""}[met], style=style)
    return table
