"""How a command fails: with one line on stderr and status 1."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typer import Exit, TyperException
from typer.core import TyperGroup

from setpoint.cli.output import complain
from setpoint_schemas import Refused
from setpoint_schemas.ports import OffsetLost, Unreachable

EXPECTED = (Refused, Unreachable, OffsetLost, OSError)


class ReportsFailures(TyperGroup):
    def make_context(self, *args: Any, **options: Any) -> Any:
        with _reported():
            return super().make_context(*args, **options)

    def invoke(self, ctx: Any) -> Any:
        with _reported():
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # A closed pipe or a full disk shows here, and not as Python exits.


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except TyperException as usage_error:
        usage_error.exit_code = 1  # To a pipeline that runs `plan`, the usual 2 means "there are changes".
        raise
    except (*EXPECTED, ExceptionGroup) as error:
        if isinstance(error, ExceptionGroup) and error.split(EXPECTED)[1]:
            raise
        if isinstance(first := _first(error), BrokenPipeError):
            _discard_output()
            raise Exit(128 + signal.SIGPIPE) from None
        complain(_cause(first))
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        raise Exit(1) from None


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
