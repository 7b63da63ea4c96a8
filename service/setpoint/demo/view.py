"""One frame of the terminal view."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.panel import Panel
from rich.segment import Segment, SegmentLines
from rich.table import Table
from rich.text import Text

from setpoint.demo.gateway import Second
from setpoint.demo.script import Line, LineKind
from setpoint.demo.specs import APP, ASSISTANT, BATCH, CAPACITY_RPS, DEPLOYMENT, FIXED_GPUS, FIXED_POOL, POOL
from setpoint.demo.system import System

LINE_STYLES: dict[LineKind, tuple[str, str]] = {
    "title": ("", "bold"),
    "world": ("•", "yellow"),
    "setpoint": ("→", "cyan"),
    "outcome": ("✓", "green"),
    "surprise": ("!", "red"),
}
MARKS = {
    "pending": ("○", "yellow"),
    "unschedulable": ("○", "red"),
    "starting": ("○", "yellow"),
    "running": ("●", "green"),
    "ready": ("●", "green"),
    "interrupted": ("●", "red"),
}
LEAVING = ("◌", "dim")
RESOURCES_LEGEND = ("● ready  ", "green"), ("○ starting  ", "yellow"), ("● reclaimed  ", "red"), ("◌ leaving", "dim")
CHART_LEGEND = ("█ traffic  ", "cyan"), ("█ overload  ", "red"), ("░ ready capacity", "green")
BARS = " ▁▂▃▄▅▆▇█"
SECONDS_A_COLUMN = 6
AXIS_WIDTH = 4


class View:
    """Fills the terminal, whatever its size. The script's lines get the rows that are left."""

    def __init__(self, system: System, lines: Sequence[Line], url: str, speed: float) -> None:
        self._system = system
        self._lines = lines
        self._url = url
        self._speed = speed

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, height = console.size
        options = options.update(width=width, height=None)
        chart = _chart(list(self._system.gateway.history), width - 4 - AXIS_WIDTH, rows=max(3, min(10, height // 5)))
        parts = (
            self._heading(),
            _panel(Text("\n").join(chart), "Requests a second  ", *CHART_LEGEND),
            _panel(self._resources(), "Fleet  ", *RESOURCES_LEGEND),
        )
        above = [row for part in parts for row in console.render_lines(part, options)]
        room = max(1, height - len(above) - 2)
        rows = console.render_lines(self._script(room), options.update(width=max(1, width - 4)))[-room:]
        rows += [[Segment("")]] * (room - len(rows))
        script = _panel(SegmentLines(rows, new_lines=True), "What happens")
        script.subtitle, script.subtitle_align = Text(f"{self._speed:g}x speed; Ctrl-C ends it", "default"), "right"
        below = console.render_lines(script, options)
        yield SegmentLines((above + below)[:height], new_lines=True)

    def _heading(self) -> Table:
        system = self._system
        heading = Table.grid(expand=True)
        heading.add_column(no_wrap=True)
        heading.add_column(justify="right", no_wrap=True)
        worker = ("worker up", "green") if system.worker_is_up else ("WORKER DOWN", "bold red")
        clock = f"  {elapsed(system.clock.now() - system.began_at)} "
        heading.add_row(
            Text.assemble((" Setpoint ", "bold reverse"), " Dashboard: ", self._url), Text.assemble(worker, clock)
        )
        return heading

    def _resources(self) -> Table:
        system, now = self._system, self._system.clock.now()
        gateway, instances = system.gateway, system.cloud.instances(now)
        replicas = sorted(system.deployment.live(now), key=lambda each: each.start_command.ordinal)
        versions = [(each.start_command.version, each.status(now)) for each in replicas]
        types = [(each.node_type, each.status(now)) for each in instances]
        sharing = [
            (app, "ready" if now >= ready_at else "starting")
            for app in (ASSISTANT, BATCH)
            for ready_at in system.cloud.deployment(app, DEPLOYMENT).counted
        ]
        on_time = 1 - gateway.late / max(1, gateway.requests)
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True, min_width=8)
        table.add_column(no_wrap=True, min_width=14)
        table.add_column(no_wrap=True)
        table.add_row("gateway", f"{gateway.rps:.0f} a second", f"{gateway.queued} queued, {on_time:.2%} on time")
        table.add_row(f"{APP}/{DEPLOYMENT}", f"{system.ready} of {system.target} ready", _grouped(versions))
        table.add_row(POOL, f"${system.hourly_cost:.2f} an hour", _grouped(types))
        table.add_row(FIXED_POOL, f"{FIXED_GPUS} GPUs", _grouped(sharing))
        return table

    def _script(self, most: int) -> Table:
        table = Table.grid(padding=(0, 1))
        table.add_column(style="dim", justify="right", no_wrap=True, min_width=5)
        table.add_column(no_wrap=True, min_width=1)
        table.add_column(overflow="fold")
        for line in self._lines[-most:]:
            mark, style = LINE_STYLES[line.kind]
            table.add_row(elapsed(line.at_s), Text(mark, style), Text(line.text, "" if mark else style))
        return table


def elapsed(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{int(seconds % 60):02}"


def _panel(content: RenderableType, *title: str | tuple[str, str]) -> Panel:
    heading = Text.assemble(*title, style="bold default")
    return Panel(content, box.ROUNDED, title=heading, title_align="left", border_style="bright_black")


def _grouped(members: Sequence[tuple[str, str]]) -> Text:
    """A mark for each member, after the name of its group."""
    text = Text()
    for group in sorted(dict(members)):
        text.append(f"{group} ")
        for mark, style in (MARKS.get(status, LEAVING) for each, status in members if each == group):
            text.append(mark, style)
        text.append("  ")
    return text


def _chart(history: list[Second], columns: int, rows: int) -> Iterator[Text]:
    buckets = [history[start : start + SECONDS_A_COLUMN] for start in range(0, len(history), SECONDS_A_COLUMN)]
    points = [
        (fmean(each.arrivals for each in bucket), bucket[-1].ready * CAPACITY_RPS)
        for bucket in buckets[-max(1, columns) :]
    ]
    top = max([4 * CAPACITY_RPS, *map(max, points)])
    for row in reversed(range(rows)):
        text = Text(no_wrap=True)
        text.append({0: "0", rows - 1: f"{top:.0f}"}.get(row, "").rjust(AXIS_WIDTH - 1) + " ", "dim")
        for traffic, capacity in points:
            if (eighths := round((traffic / top * rows - row) * 8)) > 0:
                text.append(BARS[min(eighths, 8)], "red" if traffic > capacity else "cyan")
            else:
                text.append("░" if capacity / top * rows - row >= 0.5 else " ", "green")
        yield text
