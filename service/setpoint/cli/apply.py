"""`setpoint apply` and `setpoint delete`."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from setpoint.cli.connection import connects
from setpoint.cli.flags import argument
from setpoint.cli.prune import Prune, absent_from
from setpoint.cli.submit import DEFAULT_TIMEOUT, Timeout, submit_and_report
from setpoint.cli.validate import SPEC_FILES, checked_specs
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.convert import convert, suggest
from setpoint_schemas.events import Apply, Delete
from setpoint_schemas.spec_parser import owner_field
from setpoint_schemas.values import Name

Force = Annotated[bool, Option("--force", help="Go ahead though a custom resource, which may be gone, owns the spec.")]


@connects
async def apply(
    settings: Settings,
    files: Annotated[list[Path], SPEC_FILES],
    timeout: Timeout = DEFAULT_TIMEOUT,
    force: Force = False,
    prune: Prune = False,
) -> None:
    """Create or replace apps and pools, and wait until a worker accepts or refuses each.

    Nothing is sent unless every spec is valid, and nothing is pruned unless every spec is accepted.

    Example: setpoint apply -f chat.yaml
    """
    checked = checked_specs(files)
    documents = [document for document, _ in checked]
    documents.sort(key=lambda each: "app" in each.written)  # Pools first: an app's demand is lost on a missing one.
    events = [Apply(ts=time.time(), spec=each.written, force=force) for each in documents]
    subjects = {f"{owner_field(event.spec)} {event.owner}": event for event in events}
    await submit_and_report(settings, subjects, timeout, lambda _: "accepted", create=True)
    if prune and (absent := absent_from([spec for _, spec in checked], await _accepted(settings))):
        await _delete(settings, absent, timeout, force=False)


@connects
async def delete(
    settings: Settings,
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Apps and pools.")] = None,
    files: Annotated[list[Path] | None, SPEC_FILES] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    force: Force = False,
) -> None:
    """Stop the replicas and instances that Setpoint started for apps and pools, then forget them.

    A deployment under `control: count` is left as it stands.

    \b
    Examples:
      setpoint delete chat
      setpoint delete -f chat.yaml
    """
    if bool(names) == bool(files):
        raise Refused("say what to delete: either names, or -f FILE")
    owners = _owners_in(files) if files else await _owners_named(settings, names or [])
    await _delete(settings, owners, timeout, force)


async def _delete(settings: Settings, owners: Iterable[tuple[str, str]], timeout: str, force: bool) -> None:
    events = {
        f"{field} {name}": convert({"ts": time.time(), field: name, "force": force}, Delete) for field, name in owners
    }
    await submit_and_report(settings, events, timeout, _how_far_deleted)


def _owners_in(files: list[Path]) -> list[tuple[str, str]]:
    from setpoint_adapters.files.specs import read_specs

    return [
        (field, argument(f"{each.where}: {field}", each.written[field], Name))
        for each in read_specs(*files)
        for field in [owner_field(each.written)]
    ]


async def _accepted(settings: Settings) -> dict[str, AcceptedSpec]:
    from setpoint_adapters.wiring import open_bus

    async with open_bus(settings, create=False) as bus:
        return await bus.specs()


async def _owners_named(settings: Settings, names: list[str]) -> list[tuple[str, str]]:
    fields = {name: "app" if each.app else "pool" for name, each in (await _accepted(settings)).items() if each.spec}
    for name in names:
        if name not in fields:
            raise Refused(f"there is no app or pool named {name}; {suggest(name, fields)}")
    return [(fields[name], name) for name in names]


def _how_far_deleted(accepted: AcceptedSpec) -> str:
    return "deleted once what it started has stopped" if accepted.deleting else "deleted"
