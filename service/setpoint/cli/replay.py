"""`setpoint replay`."""

import sys
from collections.abc import Iterable
from copy import copy
from itertools import tee
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from setpoint.cli.output import complain
from setpoint_schemas import Refused, encode
from setpoint_schemas.commands import Command

PolicyOptions = Annotated[
    list[str] | None, Option("--policy", metavar="NAME=MODULE:ATTR", help="Register a custom policy. May be repeated.")
]


def replay(
    log: Annotated[Path, Argument(metavar="LOG", help="Events as JSON Lines, plain or gzip; - is stdin.")],
    spec: Annotated[
        Path | None, Option(metavar="FILE", help="Specs to use from the start, in place of the log's own.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TS", help="End at this time (Unix or RFC 3339), and not at the last event.")
    ] = None,
    policy: PolicyOptions = None,
) -> None:
    """Run a log of events through the engine, and print the commands as JSON Lines. It needs no server.

    A bad line is named on stderr and skipped, and the exit status is then 1.

    Example: setpoint replay examples/morning.jsonl --spec examples/chat.yaml
    """
    from setpoint.cli.validate import checked_specs
    from setpoint.runtime.playback import Playback
    from setpoint.runtime.policy_runner import load_policies
    from setpoint_adapters.files.lines import read_lines
    from setpoint_adapters.files.text import name_of
    from setpoint_schemas.times import parse_time

    try:
        end = None if until is None else parse_time(until)
    except Refused as error:
        raise Refused(f"--until: {error}") from None
    specs = [document.written for document, _ in checked_specs([spec] if spec else [])]
    playback, failed = Playback(load_policies(policy or ()), specs, end), False
    [lines] = tee(read_lines(log), 1)  # A copy of it looks ahead without using the lines up.
    for number, line in lines:
        try:
            _print(playback.play(line, (later for _, later in copy(lines))))
        except Refused as error:
            failed = True
            complain(f"{name_of(log)}: line {number}: {error}")
    _print(playback.finish())
    if playback.unknown:
        complain(f"{playback.unknown} events were dropped, as no spec names their app, deployment or pool; see --spec")
    raise Exit(int(failed))


def _print(commands: Iterable[Command]) -> None:
    sys.stdout.buffer.writelines(encode(command) + b"\n" for command in commands)
    sys.stdout.buffer.flush()
