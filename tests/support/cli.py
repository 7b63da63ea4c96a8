"""The command line, in this process, for commands that need no server."""

from typer.testing import CliRunner

from setpoint.cli.main import app


def setpoint(*arguments, stdin=None):
    """The result has `exit_code`, `stdout` and `stderr`. A traceback fails the test."""
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False, prog_name="setpoint")
