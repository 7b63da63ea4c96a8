"""The options of every command that connects."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from setpoint.cli.output import complain
from setpoint_adapters.settings import Settings
from setpoint_adapters.settings_loader import load_settings, misspelt_variables
from setpoint_adapters.sqlite import FILE_NAME
from setpoint_schemas import Refused

DEFAULT_STATE = ".setpoint"


def connects(command: Callable[..., Any]) -> Callable[..., None]:
    """Gives a command the shared options in place of its `settings` parameter, and runs it if it is async."""
    shared = inspect.signature(_settings).parameters
    own = [each for name, each in inspect.signature(command).parameters.items() if name != "settings"]

    @wraps(command)
    def connected(**options: Any) -> None:
        settings = _settings(**{name: options.pop(name) for name in shared})
        if inspect.iscoroutine(result := command(settings=settings, **options)):
            import asyncio

            asyncio.run(result)

    parameters = [*own, *shared.values()]
    connected.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    connected.__annotations__ = {each.name: each.annotation for each in parameters}
    return connected


def _settings(
    *,
    kafka: Annotated[str | None, Option(metavar="HOST:PORT", help="Brokers.  [default: localhost:9092]")] = None,
    redis: Annotated[str | None, Option(metavar="URL", help="Redis.  [default: redis://localhost:6379]")] = None,
    state: Annotated[
        str | None,
        Option(metavar="DIR", help=f"The state of `setpoint run`.  [default: {DEFAULT_STATE}, if it is there]"),
    ] = None,
    prefix: Annotated[str | None, Option(metavar="NAME", help="Of topics and keys.  [default: setpoint]")] = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE", envvar="SETPOINT_CONFIG", help="Settings. Each is also a SETPOINT_* variable."),
    ] = None,
) -> Settings:
    for name, meant in misspelt_variables().items():
        complain(f"{name} is not a setting, and is ignored; did you mean {meant}?")
    found = DEFAULT_STATE if os.path.isfile(Path(DEFAULT_STATE, FILE_NAME)) else None  # noqa: PTH113 (Path's may raise)
    return load_settings(config, default_state=found, kafka=kafka, redis=redis, state=state, prefix=prefix)


def require_servers(settings: Settings, command: str) -> None:
    if settings.state:
        raise Refused(
            f"`setpoint {command}` works on Kafka and Redis, and {settings.state} is the state of `setpoint run`:"
            " give --kafka and --redis"
        )
