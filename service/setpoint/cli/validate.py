"""`setpoint validate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from setpoint.cli.output import complain, printable
from setpoint.core.apps.admission import validate_spec
from setpoint_schemas import Refused
from setpoint_schemas.errors import counted
from setpoint_schemas.specs import AppSpec, FixedPoolSpec, Spec

if TYPE_CHECKING:
    from setpoint_adapters.files.specs import SpecDocument

SPEC_FILES = Option("--file", "-f", metavar="FILE", help="Specs as YAML or JSON, a folder, or - for stdin. May repeat.")


def validate(files: Annotated[list[Path], SPEC_FILES]) -> None:
    """Check specs, and ScaledApp and CapacityPool objects. It needs no server.

    Example: setpoint validate -f examples/chat.yaml
    """
    for document, spec in checked_specs(files, custom_resources=True):
        if isinstance(spec, AppSpec):
            summary = f"app {spec.name} is valid, with {counted(len(spec.deployments), 'deployment')}"
        elif isinstance(spec, FixedPoolSpec):
            summary = f"pool {spec.name} is valid, as a fixed fleet"
        else:
            summary = f"pool {spec.name} is valid, with {counted(len(spec.node_types), 'node type')}"
        print(printable(f"{document.where}: {summary}"))


def checked_specs(files: Iterable[Path], custom_resources: bool = False) -> list[tuple["SpecDocument", Spec]]:
    """Names every spec that is wrong, and then ends the command."""
    from setpoint_adapters.files.specs import read_specs

    checked, failed = [], False
    for document in read_specs(*files, custom_resources=custom_resources):
        try:
            checked.append((document, validate_spec(document.written)))
        except Refused as error:
            failed = True
            complain(f"{document.where}: {error}")
    if failed:
        raise Exit(1)
    return checked
