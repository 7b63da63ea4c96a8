"""Replaces the instances that a deployment has found to kill its replicas."""

from setpoint.core.pools.scheduling.consolidation import disruptions_allowed, shapes_of
from setpoint.core.pools.scheduling.provisioner import Provisioner
from setpoint.core.pools.state.pool_state import PoolState


def give_up_empty_suspects(pool: PoolState, cloud_ids: tuple[str, ...], now: float) -> None:
    """With no other room to try a replica in, only a new instance can show whether the old one was at fault.

    An instance is kept if anything runs on it, or if its type has lately failed to launch.
    """
    for instance in filter(None, map(pool.instances.find, cloud_ids)):
        unused = instance.empty and not pool.may_run_unknown_work(instance)
        if unused and not instance.adopted and not pool.backoff.in_backoff(instance.node_type, now):
            instance.faulty = True


def replace_faulty(pool: PoolState, now: float) -> None:
    """Gives notice to a faulty instance once what still runs there has somewhere to go."""
    for instance in [it for it in pool.instances if it.faulty and it.in_service and not it.busy]:
        if instance.node_type not in pool.spec.node_types:
            continue
        provisioner = Provisioner(pool, now)
        usable = provisioner.catalogue.best_first(pool.instances)
        contents = shapes_of(pool, dict.fromkeys(instance.replicas, instance))
        if instance.empty or (
            disruptions_allowed(pool, len(usable)) > 0
            and not provisioner.simulate(contents, usable, urgent=False).unmet
        ):
            pool.instances.give_notice(instance, "evicted")
            pool.schedule_at = now
