"""The list of commands."""

from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup

from setpoint.cli import (
    actuate,
    apply,
    backtest,
    demo,
    doctor,
    import_,
    migrate,
    pin,
    plan,
    publish,
    reconcile,
    record,
    replay,
    rollout,
    run,
    schema,
    scrape,
    serve,
    status,
    validate,
)
from setpoint.cli.failures import ReportsFailures


class ListsInFull(TyperGroup):
    """A group whose `--help` wraps a long summary, which Typer would cut short."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=1000)
        super().format_commands(ctx, formatter)


class _Commands(ReportsFailures, ListsInFull):
    pass


app = Typer(
    name="setpoint",
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, and so secrets.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"setpoint {version('setpoint')}")
        raise Exit


@app.callback()
def _setpoint(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """An event-driven autoscaler for model serving.

    Start with `setpoint demo`, which needs no server.
    """


for command in (
    demo.demo,
    run.run,
    serve.serve,
    scrape.scrape,
    import_.import_,
    reconcile.reconcile,
    validate.validate,
    plan.plan,
    apply.apply,
    apply.delete,
    status.status,
    status.explain,
    pin.pin,
    pin.unpin,
    doctor.doctor,
    migrate.migrate,
    backtest.backtest,
    replay.replay,
    record.record,
    publish.publish,
    schema.schema,
):
    app.command(command.__name__.rstrip("_"))(command)
app.add_typer(actuate.app, cls=ListsInFull)
app.add_typer(rollout.app, cls=ListsInFull)


def main() -> None:
    app(prog_name="setpoint")
