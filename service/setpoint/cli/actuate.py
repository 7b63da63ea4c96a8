"""`setpoint actuate`."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from setpoint.cli.connection import connects, require_servers
from setpoint.cli.flags import argument
from setpoint.cli.options import (
    Context,
    DryRun,
    EndpointUrl,
    Http,
    Kubeconfig,
    MaxInstances,
    MaxReplicas,
    Namespaces,
    Only,
    PoolCloud,
    Region,
)
from setpoint_adapters.extras import needs_extra
from setpoint_adapters.settings import Settings
from setpoint_adapters.simulated import Cloud, FaultProfile, Simulated
from setpoint_adapters.simulated.faults import FAULTS, around
from setpoint_schemas import Refused
from setpoint_schemas.values import Duration

if TYPE_CHECKING:
    from setpoint_schemas.ports.platform import Platform

app = Typer(name="actuate", help="Carry commands out on a platform, and report back as events.", no_args_is_help=True)


@app.command()
@connects
async def kubernetes(
    settings: Settings,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespaces = None,
    cloud: PoolCloud = None,
    region: Region = None,
    endpoint_url: EndpointUrl = None,
    only: Only = None,
    max_replicas: MaxReplicas = None,
    max_instances: MaxInstances = None,
    dry_run: DryRun = False,
    http: Http = None,
) -> None:
    """Scale workloads, run managed replicas as Pods, and keep config in step.

    \b
    Example:
      setpoint actuate kubernetes --namespace prod --max-replicas 50
    """
    if not cloud and (region or endpoint_url):
        raise Refused("--region and --endpoint-url need --cloud ec2")
    with needs_extra("kubernetes"):
        from setpoint_adapters.kubernetes import Kubernetes, open_cluster

    @asynccontextmanager
    async def platform() -> AsyncIterator["Platform"]:
        instances = open_ec2_platform(settings, region, endpoint_url) if cloud else nullcontext()
        async with open_cluster(kubeconfig, context) as cluster, instances as provider:
            yield Kubernetes(cluster, settings.prefix, namespace or (), provider)

    name = _name(f"kubernetes-{cloud}" if cloud else "kubernetes", only, namespace)
    await _run(settings, platform(), name, only, max_replicas, max_instances, dry_run, http)


@app.command()
@connects
async def ec2(
    settings: Settings,
    region: Region = None,
    endpoint_url: EndpointUrl = None,
    only: Only = None,
    max_instances: MaxInstances = None,
    dry_run: DryRun = False,
    http: Http = None,
) -> None:
    """Launch and terminate a pool's instances.

    If they join a Kubernetes cluster, run `setpoint actuate kubernetes --cloud ec2` instead.

    \b
    Example:
      setpoint actuate ec2 --region eu-west-1 --only gpu --max-instances 40
    """
    platform = open_ec2_platform(settings, region, endpoint_url)
    await _run(settings, platform, _name("ec2", only), only, None, max_instances, dry_run, http)


@app.command()
@connects
async def simulated(
    settings: Settings,
    seed: Annotated[int, Option(metavar="N", help="Decides every delay and every fault.")] = 0,
    boot: Annotated[str, Option(metavar="DURATION", help="An instance's mean time to boot.")] = "30s",
    start: Annotated[str, Option(metavar="DURATION", help="A replica's mean time to be ready.")] = "10s",
    fault: Annotated[
        list[str] | None, Option(metavar="NAME=ODDS", help=f"From 0 to 1. Repeat it. Names: {', '.join(FAULTS)}.")
    ] = None,
    spot_lifetime: Annotated[
        str | None, Option(metavar="DURATION", help="The mean time until a spot instance is reclaimed.")
    ] = None,
    quota: Annotated[int | None, Option(min=0, metavar="N", help="The cloud runs no more instances.")] = None,
    sold_out: Annotated[list[str] | None, Option(metavar="TYPE", help="This node type never launches.")] = None,
    bad_version: Annotated[list[str] | None, Option(metavar="VERSION", help="Its replicas fail to start.")] = None,
    only: Only = None,
    max_replicas: MaxReplicas = None,
    max_instances: MaxInstances = None,
    http: Http = None,
) -> None:
    """Carry commands out on a cloud that exists only in this process, to try specs at no cost.

    Run one. It answers for every app and pool, so give it a --prefix or an --only that no real actuator has.

    \b
    Example:
      setpoint actuate simulated --prefix trial --fault shortage=0.3 --spot-lifetime 20m
    """
    from setpoint_adapters.clock import SystemClock

    profile = FaultProfile(
        boot_s=around(argument("--boot", boot, Duration)),
        start_s=around(argument("--start", start, Duration)),
        spot_lifetime_s=argument("--spot-lifetime", spot_lifetime, Duration) if spot_lifetime else None,
        quota=quota,
        capacity=dict.fromkeys(sold_out or (), 0),
        bad_versions=set(bad_version or ()),
    )
    for written in fault or ():
        profile.add_fault(written)
    platform = nullcontext(Simulated(Cloud(seed, profile), SystemClock()))
    await _run(settings, platform, _name("simulated", only), only, max_replicas, max_instances, False, http)


def open_ec2_platform(
    settings: Settings, region: str | None, endpoint_url: str | None
) -> AbstractAsyncContextManager["Platform"]:
    with needs_extra("ec2"):
        from setpoint_adapters.ec2.platform import open_ec2
    return open_ec2(installation=settings.prefix, region=region, endpoint_url=endpoint_url)


def _name(platform: str, *allow_lists: Sequence[str] | None) -> str:
    """Names the consumer group. Actuators with different allow-lists each need every command, so must not share one."""
    if not any(allow_lists):
        return platform
    lists = repr([sorted(set(each or ())) for each in allow_lists])
    return f"{platform}-{hashlib.sha256(lists.encode()).hexdigest()[:8]}"


async def _run(
    settings: Settings,
    opening: AbstractAsyncContextManager["Platform"],
    name: str,
    only: list[str] | None,
    max_replicas: int | None,
    max_instances: int | None,
    dry_run: bool,
    http: str | None,
) -> None:
    from setpoint.actuators import Actuator, Limits
    from setpoint_adapters.shutdown import stop_on_signal, unless_stopped
    from setpoint_adapters.telemetry.health import health_app, listening
    from setpoint_adapters.telemetry.setup import telemetry
    from setpoint_adapters.wiring import open_bus

    require_servers(settings, "actuate")
    limits = Limits(owners=tuple(only or ["*"]), max_replicas=max_replicas, max_instances=max_instances)
    actuator: Actuator | None = None
    with telemetry("setpoint-actuator"), stop_on_signal() as stop:
        async with opening as platform, AsyncExitStack() as stack:
            if http:
                probes = health_app(
                    lambda: actuator.why_not_alive() if actuator else [],
                    lambda: actuator.why_not_ready() if actuator else ["it is waiting for Kafka"],
                )
                await stack.enter_async_context(listening(probes, http))
            if bus := await unless_stopped(stack.enter_async_context(open_bus(settings, wait=True)), stop):
                actuator = Actuator(bus, platform, name, limits, dry_run=dry_run)
                await actuator.run(stop)
