"""`setpoint migrate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument

from setpoint.cli.connection import connects, require_servers
from setpoint_adapters.settings import Settings
from setpoint_adapters.sqlite import Database, Moved, exclusively
from setpoint_schemas.errors import counted


@connects
async def migrate(
    settings: Settings, folder: Annotated[Path, Argument(metavar="DIR", help="The --state of `setpoint run`.")]
) -> None:
    """Move the state of a stopped `setpoint run` to Kafka and Redis.

    Specs, pins, delays and all that the policies have learned carry over. The folder cannot be used afterwards.

    Example: setpoint migrate .setpoint --kafka kafka:9092 --redis redis://redis:6379
    """
    from setpoint.standalone.migration import copy_state
    from setpoint_adapters.wiring import open_bus, open_store

    require_servers(settings, "migrate")
    old, destination = replace(settings, state=str(folder)), f"Kafka at {settings.kafka}"
    try:
        database = Database(folder, settings.prefix, sync=True)
    except Moved as earlier:
        if earlier.destination != destination:
            raise
        print(earlier)  # This is no failure, because the chart's Job runs at each upgrade.
        return
    with closing(database), exclusively(folder):
        async with (
            open_bus(old, create=False) as old_bus,
            open_store(old) as old_store,
            open_bus(settings) as bus,
            open_store(settings) as store,
        ):
            await store.checkpoint(0)  # If Redis is down, this fails before any spec is written.
            moved = await copy_state(old_bus, old_store, bus, store)
        database.mark_moved(destination)
    print(f"moved {counted(moved, 'spec')} and their state to {destination} and Redis at {settings.redis_address}")
