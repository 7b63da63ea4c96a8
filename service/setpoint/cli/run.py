"""`setpoint run`."""

from contextlib import AsyncExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import replace
from typer import Option

from setpoint.cli import actuate, options
from setpoint.cli.connection import DEFAULT_STATE, connects
from setpoint.cli.replay import PolicyOptions
from setpoint.cli.serve import DEFAULT_HTTP, DashboardAddress
from setpoint.cli.validate import checked_specs
from setpoint_adapters.extras import needs_extra
from setpoint_adapters.settings import Settings
from setpoint_adapters.simulated import Cloud, FaultProfile, Simulated
from setpoint_adapters.sqlite import FILE_NAME
from setpoint_schemas import Refused

if TYPE_CHECKING:
    from setpoint.standalone.process import Service
    from setpoint_adapters.kubernetes import Cluster
    from setpoint_schemas.ports.platform import Platform


class PlatformName(StrEnum):
    KUBERNETES = "kubernetes"
    EC2 = "ec2"
    SIMULATED = "simulated"


@connects
async def run(
    settings: Settings,
    platform: Annotated[PlatformName, Option(help="Where commands are carried out.")],
    files: Annotated[
        list[Path] | None,
        Option("--file", "-f", metavar="FILE", help="Specs to apply, and again when they change. May be a folder."),
    ] = None,
    http: DashboardAddress = DEFAULT_HTTP,
    http_events: Annotated[bool, Option(help="Accept metrics at POST /api/events.")] = True,
    policy: PolicyOptions = None,
    scrape_pods: Annotated[bool, Option(help="On Kubernetes, scrape the Pods of every deployment.")] = True,
    custom_resources: Annotated[
        bool, Option("--custom-resources", help="On Kubernetes, also apply ScaledApp and CapacityPool objects.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespaces = None,
    cloud: options.PoolCloud = None,
    region: options.Region = None,
    endpoint_url: options.EndpointUrl = None,
    only: options.Only = None,
    max_replicas: options.MaxReplicas = None,
    max_instances: options.MaxInstances = None,
    dry_run: options.DryRun = False,
) -> None:
    """Run all of Setpoint in one process, with no Kafka or Redis.

    It scrapes, decides, carries its commands out and serves the dashboard. It keeps its state in the folder --state, by
    default .setpoint, where the other commands find it.

    \b
    Example:
      setpoint run -f chat.yaml --platform kubernetes
    """
    from setpoint.actuators import Actuator, Limits
    from setpoint.ingest.run import run_scraper
    from setpoint.runtime.policy_runner import load_policies
    from setpoint.standalone.process import open_standalone
    from setpoint.standalone.spec_files import SpecFiles
    from setpoint_adapters.shutdown import stop_on_signal
    from setpoint_adapters.telemetry.setup import telemetry

    if platform != PlatformName.KUBERNETES and (kubeconfig or context or namespace or cloud or custom_resources):
        raise Refused("--kubeconfig, --context, --namespace, --cloud and --custom-resources need --platform kubernetes")
    if not (on_ec2 := bool(cloud) or platform == PlatformName.EC2) and (region or endpoint_url):
        raise Refused("--region and --endpoint-url need --platform ec2 or --cloud ec2")
    folder = _state_folder(settings)
    settings = replace(settings, state=str(folder))
    _check_files(files or [], folder)
    policies = load_policies(policy or [])
    limits = Limits(owners=tuple(only or ["*"]), max_replicas=max_replicas, max_instances=max_instances)

    with telemetry("setpoint"), stop_on_signal() as stop:
        async with AsyncExitStack() as stack:
            cluster: Cluster | None = None
            chosen: Platform | None = None
            if on_ec2:
                chosen = await stack.enter_async_context(actuate.open_ec2_platform(settings, region, endpoint_url))
            if platform == PlatformName.KUBERNETES:
                with needs_extra("kubernetes"):
                    from setpoint_adapters.kubernetes import Kubernetes, open_cluster
                cluster = await stack.enter_async_context(open_cluster(kubeconfig, context))
                chosen = Kubernetes(cluster, settings.prefix, namespace or (), chosen)
            process = await stack.enter_async_context(open_standalone(settings, folder))
            bus = process.bus
            services: list[Service] = [
                partial(run_scraper, settings, bus, cluster if scrape_pods else None, limits.allows)
            ]
            if files:
                services.append(SpecFiles(bus, files).run)
            if cluster and custom_resources:
                from setpoint.custom_resources.reconciler import Reconciler

                services.append(Reconciler(bus, process.store, cluster, namespace or (), limits.allows).run)
            chosen = chosen or Simulated(Cloud(0, FaultProfile()), bus.clock)
            actuator = Actuator(bus, chosen, platform, limits, dry_run=dry_run)
            await process.run(policies, actuator, services, stop, http=http, http_events=http_events)


def _state_folder(settings: Settings) -> Path:
    if settings.ingest:
        raise Refused("settings: ingest reads Kafka's topics, so it needs `setpoint serve`")
    if not settings.state and (settings.kafka, settings.redis_url) != (Settings().kafka, Settings().redis_url):
        raise Refused("kafka or redis is set, and `setpoint run` uses neither: unset them, or give --state")
    return Path(settings.state or DEFAULT_STATE)


def _check_files(files: list[Path], folder: Path) -> None:
    """Refuses bad specs at a first start. A restart goes on with those that are stored, so that scaling never stops."""
    if any(each == Path("-") or each.is_fifo() for each in files):
        raise Refused("-f: a pipe cannot be watched; name a file, or use `setpoint apply -f -`")
    if not (folder / FILE_NAME).exists():
        checked_specs(files)
