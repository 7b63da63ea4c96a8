"""`setpoint reconcile`."""

from setpoint.cli.connection import connects
from setpoint.cli.options import Context, Http, Kubeconfig, Namespaces, Only
from setpoint_adapters.extras import needs_extra
from setpoint_adapters.settings import Settings


@connects
async def reconcile(
    settings: Settings,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespaces = None,
    only: Only = None,
    http: Http = None,
) -> None:
    """Apply the specs in ScaledApp and CapacityPool objects, and write their status.

    Run one. `setpoint schema crds` prints the definitions that the cluster needs first.

    Example: setpoint reconcile --namespace prod
    """
    from setpoint.actuators import Limits
    from setpoint.cli.probes import open_bus_with_probes
    from setpoint_adapters.shutdown import stop_on_signal, unless_stopped
    from setpoint_adapters.telemetry.setup import telemetry
    from setpoint_adapters.wiring import open_store

    with needs_extra("kubernetes"):
        from setpoint.custom_resources.reconciler import Reconciler
        from setpoint_adapters.kubernetes import open_cluster

    async def run() -> None:
        async with (
            open_cluster(kubeconfig, context) as cluster,
            open_store(settings) as store,
            open_bus_with_probes(settings, http) as bus,
        ):
            allows = Limits(owners=tuple(only or ["*"])).allows
            await Reconciler(bus, store, cluster, namespace or (), allows).run()

    with telemetry("setpoint-reconciler"), stop_on_signal() as stop:
        await unless_stopped(run(), stop)
