"""The specs in a file, or in a folder of files."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from setpoint_adapters.files.documents import read_documents
from setpoint_adapters.files.text import name_of
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert, suggest
from setpoint_schemas.errors import shown
from setpoint_schemas.json_values import json_copy
from setpoint_schemas.kinds import GROUP, KINDS, VERSION
from setpoint_schemas.spec_parser import owner_field

_SUFFIXES = (".yaml", ".yml", ".json")


class SpecDocument(Struct, frozen=True):
    where: str
    written: dict[str, Any]


class _Metadata(Struct):
    name: str


class _CustomResource(Struct):
    kind: str
    metadata: _Metadata
    spec: dict[str, Any]


def read_specs(*paths: Path, custom_resources: bool = False) -> list[SpecDocument]:
    """The specs in these files and folders. Each names its owner, and its other fields are not checked yet.

    With `custom_resources`, a ScaledApp or a CapacityPool stands for its spec. Otherwise one is refused.
    """
    specs = [spec for path in dict.fromkeys(paths) for spec in _read_path(path, custom_resources)]
    first_at: dict[str, str] = {}
    for spec in specs:
        name = str(spec.written[owner_field(spec.written)])
        if first_at.setdefault(name, spec.where) != spec.where:
            raise Refused(f"{spec.where}: {name} is already defined in {first_at[name]}, and would replace it")
    return specs


def spec_files(path: Path) -> list[Path]:
    """The files that a path stands for: itself, or the YAML and JSON files in a folder."""
    return sorted(each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]


def _read_path(path: Path, custom_resources: bool) -> list[SpecDocument]:
    if specs := [spec for file in spec_files(path) for spec in read_spec_file(file, custom_resources)]:
        return specs
    raise Refused(f"{name_of(path)}: it holds no spec")


def read_spec_file(path: Path, custom_resources: bool = False) -> list[SpecDocument]:
    documents = [each for read in read_documents(path) for each in (read if isinstance(read, list) else [read])]
    specs = []
    for number, read in enumerate(documents, start=1):
        where = name_of(path) + (f", document {number}" if len(documents) > 1 else "")
        try:
            document = _unwrapped(read, custom_resources)
            _keep_as_text(document, owner_field(document))
            deployments = document.get("deployments")
            for deployment in deployments.values() if isinstance(deployments, dict) else ():
                _keep_as_text(deployment, "version", "pool")
            specs.append(SpecDocument(where, json_copy(document)))
        except Refused as error:
            raise Refused(f"{where}: {error}") from None
    return specs


def _unwrapped(document: Any, custom_resources: bool) -> Any:
    if not isinstance(document, dict) or document.get("apiVersion") != f"{GROUP}/{VERSION}":
        return document
    resource = convert(document, _CustomResource, ignore_unknown=True)
    if resource.kind not in KINDS:
        raise Refused(f"kind: unknown kind {shown(resource.kind)}; {suggest(resource.kind, KINDS)}")
    if not custom_resources:
        raise Refused(f"a {resource.kind} is applied with kubectl; of Setpoint's commands only `validate` reads one")
    return KINDS[resource.kind].spec_in(resource.metadata.name, resource.spec)


def _keep_as_text(mapping: object, *keys: str) -> None:
    for key in keys:
        if (
            isinstance(mapping, dict)
            and isinstance(value := mapping.get(key), int | float)
            and not isinstance(value, bool)
        ):
            mapping[key] = str(value)
