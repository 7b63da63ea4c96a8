"""`setpoint plan`."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Exit, Option

from setpoint.cli.connection import connects
from setpoint.cli.output import complain, printable
from setpoint.cli.prune import Prune, absent_from
from setpoint.cli.validate import SPEC_FILES, checked_specs
from setpoint.core.engine.owner import Owner
from setpoint.core.plan.divisions import pools_of, with_divisions
from setpoint.core.plan.dry_run import Plan
from setpoint.core.plan.dry_run import plan as plan_for
from setpoint.core.plan.spec_diff import HIDDEN, Change
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.specs import Spec

CHANGES_EXIT = 2


@connects
async def plan(
    settings: Settings,
    files: Annotated[list[Path], SPEC_FILES],
    as_json: Annotated[bool, Option("--json", help="One JSON object a line, for each app and pool.")] = False,
    prune: Prune = False,
) -> None:
    """Show what `apply` would change, and what that would start, replace and stop. It changes nothing.

    Exits 0 for no change, 2 for changes, and 1 for an error or a spec that would be refused.

    Example: setpoint plan -f chat.yaml
    """
    documents = checked_specs(files)
    announced, stored = await _read(settings, [spec for _, spec in documents])
    plans = []
    for document, spec in documents:
        try:
            plans.append(plan_for(document.written, announced.get(spec.name), stored.get(spec.name), time.time()))
        except Refused as error:
            complain(f"{document.where}: {error}")
    if len(plans) < len(documents):
        raise Exit(1)
    plans = with_divisions(plans, [document.written for document, _ in documents], stored, time.time())
    absent = absent_from([spec for _, spec in documents], announced)
    if prune:
        plans += [Plan(kind, name, "delete", live=True, changes=[], effects=[]) for kind, name in absent]
    elif absent and any(path.is_dir() for path in files):
        names = ", ".join(map(" ".join, absent))
        complain(f"applied, but absent from the files: {names}; `setpoint apply --prune` would delete them")
    for line in (msgspec.json.encode(each).decode() for each in plans) if as_json else map(printable, _report(plans)):
        print(line)
    if any(each.action != "none" for each in plans):
        raise Exit(CHANGES_EXIT)


async def _read(settings: Settings, specs: list[Spec]) -> tuple[dict[str, AcceptedSpec], dict[str, Owner | None]]:
    """Reads the specs topic, then the store. A worker stores first, so a store that is older has lost writes."""
    from setpoint.storage.reader import StateReader
    from setpoint_adapters.wiring import open_bus, open_store

    async with open_bus(settings, create=False) as bus, open_store(settings) as store:
        announced, reader = await bus.specs(), StateReader(store, bus.partitions)
        replaced = [announced[spec.name].spec for spec in specs if spec.name in announced]
        names = {spec.name for spec in specs}.union(*map(pools_of, [*specs, *replaced]))
        try:
            return announced, {name: await reader.owner(name) for name in sorted(names)}
        except Unreachable as error:
            complain(f"planning from the specs topic alone: {error}")
            return announced, {}


def _report(plans: list[Plan]) -> Iterator[str]:
    for each in plans:
        yield f"{each.kind} {each.name}: {'no change' if each.action == 'none' else each.action}"
        if each.action in ("none", "delete"):
            continue
        yield from (f"  {_line(change)}" for change in each.changes)
        if each.effects or not each.live:
            yield "  Effects:"
        yield from (f"    {effect.deployment or each.name}: {effect.message}" for effect in each.effects)
        if not each.live:
            yield "    There may be others: Redis has no current state, so what runs is unknown."
        yield ""
    actions = Counter(each.action for each in plans)
    deleted = f"{actions['delete']} to delete, " if actions["delete"] else ""
    yield f"{actions['create']} to create, {actions['update']} to update, {deleted}{actions['none']} unchanged."


def _line(change: Change) -> str:
    if change.action == "add":
        return f"+ {change.path}: {_value(change.after)}"
    if change.action == "remove":
        return f"- {change.path}: {_value(change.before)}"
    return f"~ {change.path}: {_value(change.before)} -> {_value(change.after)}"


def _value(value: object) -> str:
    return HIDDEN if value == HIDDEN else json.dumps(value, ensure_ascii=False)
