"""`setpoint status` and `setpoint explain`."""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from setpoint.cli.connection import connects
from setpoint.cli.output import complain
from setpoint.cli.screens.layout import show
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused, encode

if TYPE_CHECKING:
    from setpoint.console.queries import StatusQueries

AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


@connects
async def status(
    settings: Settings,
    name: Annotated[str | None, Argument(metavar="NAME", help="An app or a pool. Left out: all of them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what is wanted beside what runs, with what needs attention first.

    It reads only the stored state, so it works while Kafka or the workers are down, and then says how old that is.

    \b
    Examples:
      setpoint status
      setpoint status chat --json
    """
    from setpoint.cli.screens.overview import overview_screen, owner_screen

    name = name and name.rstrip("/")
    if name and "/" in name:
        raise Refused(f"status takes an app or a pool; for one deployment, run `setpoint explain {name}`")
    async with _queries(settings) as queries:
        if name is None:
            overview = await queries.overview()
            _answer(as_json, overview, overview.warning, overview_screen(overview))
        else:
            document, warning = await queries.status(name)
            _answer(as_json, document, warning, owner_screen(document, warning, time.time()))


@connects
async def explain(
    settings: Settings,
    name: Annotated[str, Argument(metavar="APP/DEPLOYMENT", help="Such as chat/llm; or the name of a pool.")],
    as_json: AsJson = False,
) -> None:
    """Say why the count is what it is, what holds it up, and what to do about that.

    \b
    Examples:
      setpoint explain chat/llm
      setpoint explain gpu
    """
    from setpoint.cli.screens.explanation import screen

    async with _queries(settings) as queries:
        explanation = await queries.explain(name)
    _answer(as_json, explanation, explanation.warning, screen(explanation))


@asynccontextmanager
async def _queries(settings: Settings) -> AsyncIterator["StatusQueries"]:
    from setpoint.console.queries import StatusQueries
    from setpoint_adapters.clock import SystemClock
    from setpoint_adapters.wiring import open_store

    async with open_store(settings) as store:
        yield StatusQueries(store, SystemClock())


def _answer(as_json: bool, document: object, warning: str | None, screen: Iterable[str]) -> None:
    if not as_json:
        show(screen)
        return
    print(encode(document).decode())
    if warning:
        complain(warning)
