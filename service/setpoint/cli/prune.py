"""What `--prune` deletes: the apps and pools that are applied, and absent from the files."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from typer import Option

from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.specs import AppSpec, Spec

Prune = Annotated[bool, Option("--prune", help="Also delete the apps and pools that are absent from the files.")]
Absent = list[tuple[Literal["app", "pool"], str]]


def absent_from(specs: Sequence[Spec], accepted: Mapping[str, AcceptedSpec]) -> Absent:
    """The kinds and names, apps first. What a custom resource owns is left out, and so is a pool that stays in use."""
    named = {spec.name for spec in specs}
    others = [each for name, each in sorted(accepted.items()) if each.spec and not each.deleting and name not in named]
    staying = [*specs, *(each.spec for each in others if each.managed_by)]
    in_use = {each.pool for app in staying if isinstance(app, AppSpec) for each in app.deployments.values()}
    absent = [each for each in others if not each.managed_by and each.owner not in in_use]
    return sorted(("app" if each.app else "pool", each.owner) for each in absent)
