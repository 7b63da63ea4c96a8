"""Replaces the instances that a deployment has found to kill its replicas."""

from setpoint.core.pools.scheduling.consolidation import disruptions_allowed, shapes_of
from setpoint.core.pools.scheduling.provisioner import Provisioner
from setpoint.core.pools.state.pool_state import PoolState


def replace_faulty(pool: PoolState, now: float) -> None:
    """Gives notice to a faulty instance once what still runs there has somewhere to go."""
    for instance in [it for it in pool.instances if it.faulty and it.in_service and not it.busy]:
        if instance.node_type not in pool.spec.node_types:
            continue
        provisioner = Provisioner(pool, now)
        usable = provisioner.catalogue.best_first(pool.instances)
        contents = shapes_of(pool, dict.fromkeys(instance.replicas, instance))
        if (
            disruptions_allowed(pool, len(usable)) > 0
            and not provisioner.simulate(contents, usable, urgent=False).unmet
        ):
            pool.instances.give_notice(instance, "evicted")
            pool.schedule_at = now
