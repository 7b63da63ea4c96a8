"""`setpoint import`."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from setpoint.cli.flags import argument
from setpoint.cli.output import complain
from setpoint_adapters.extras import needs_extra
from setpoint_schemas import Refused
from setpoint_schemas.values import Name, Opaque

_COLLECTIONS = {
    "HorizontalPodAutoscaler": ("/apis/autoscaling/v2", "horizontalpodautoscalers"),
    "ScaledObject": ("/apis/keda.sh/v1alpha1", "scaledobjects"),
}


def import_(
    files: Annotated[
        list[Path] | None, Option("--file", "-f", metavar="FILE", help="Manifests, a folder, or - for stdin.")
    ] = None,
    cluster: Annotated[bool, Option("--cluster", help="Read them from a cluster instead.")] = False,
    namespace: Annotated[str | None, Option(metavar="NAME", help="With --cluster: only this one.")] = None,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="With --cluster.")] = None,
    context: Annotated[str | None, Option(metavar="NAME", help="With --cluster: of the kubeconfig.")] = None,
    as_json: Annotated[bool, Option("--json", help="One spec a line, as JSON.")] = False,
) -> None:
    """Turn HorizontalPodAutoscalers and KEDA's ScaledObjects into specs in shadow mode. It changes nothing.

    What could not be carried over is named on stderr.

    \b
    Examples:
      setpoint import -f hpa.yaml > specs.yaml
      setpoint import --cluster --namespace prod > specs.yaml
    """
    from setpoint.importer.manifests import import_manifests

    if bool(files) == cluster or (files and (namespace or kubeconfig or context)):
        raise Refused("say what to import: either -f FILE, or --cluster with its options")
    documents = _from_files(files) if files else asyncio.run(_from_cluster(kubeconfig, context, namespace))
    results = import_manifests(documents)
    if not results:
        raise Refused("found no HorizontalPodAutoscaler and no ScaledObject")
    _write([each.spec for each in results if each.spec], as_json)
    for each in results:
        for note in [f"not imported: {each.error}"] if each.error else each.notes:
            complain(f"{each.subject}: {note}")
    if any(each.error for each in results):
        raise Exit(1)


def _from_files(paths: list[Path]) -> list[object]:
    from setpoint_adapters.files.documents import read_documents
    from setpoint_adapters.files.specs import spec_files

    return [each for path in dict.fromkeys(paths) for file in spec_files(path) for each in read_documents(file)]


async def _from_cluster(kubeconfig: Path | None, context: str | None, namespace: str | None) -> list[object]:
    with needs_extra("kubernetes"):
        from setpoint_adapters.kubernetes.cluster import NotFound, open_cluster

    scope = f"/namespaces/{argument('--namespace', namespace, Name)}" if namespace else ""
    found: list[object] = []
    async with open_cluster(kubeconfig, context) as cluster:
        for kind, (root, plural) in _COLLECTIONS.items():
            with suppress(NotFound):  # A cluster without KEDA does not serve ScaledObjects.
                found += [each | {"kind": kind} for each in await cluster.find(f"{root}{scope}/{plural}", Opaque)]
    return found


def _write(specs: list[Opaque], as_json: bool) -> None:
    from ruamel.yaml import YAML

    if as_json:
        sys.stdout.writelines(f"{json.dumps(spec)}\n" for spec in specs)
    elif specs:
        yaml = YAML()
        yaml.width = sys.maxsize  # A query stays on one line.
        yaml.dump_all(specs, sys.stdout)
