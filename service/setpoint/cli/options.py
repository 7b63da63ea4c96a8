"""The options that `actuate`, `reconcile` and `run` share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

Only = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Serve only these apps and pools. Repeat it, or use a pattern such as 'chat-*'."),
]
MaxReplicas = Annotated[int | None, Option(min=0, metavar="N", help="Refuse to take a deployment above this.")]
MaxInstances = Annotated[int | None, Option(min=0, metavar="N", help="Refuse to take a pool above this.")]
DryRun = Annotated[bool, Option("--dry-run", help="Log each command instead of carrying it out. It still reports.")]
Http = Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here.")]
Region = Annotated[str | None, Option(metavar="NAME", help="The AWS region.  [default: as the AWS command line]")]
EndpointUrl = Annotated[str | None, Option(metavar="URL", help="Another address for EC2, such as a VPC endpoint.")]


class Provider(StrEnum):
    EC2 = "ec2"


Kubeconfig = Annotated[
    Path | None, Option(metavar="FILE", help="[default: KUBECONFIG, the Pod's service account, ~/.kube/config]")
]
Context = Annotated[str | None, Option(metavar="NAME", help="A context in that file.")]
Namespaces = Annotated[
    list[str] | None, Option(metavar="NAME", help="Serve only workloads in this namespace. Repeat it for more.")
]
PoolCloud = Annotated[
    Provider | None, Option(help="Also serve pools: launch there, wait for each Node to join, and drain it.")
]
