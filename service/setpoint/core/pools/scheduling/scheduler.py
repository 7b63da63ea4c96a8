"""Finds room for the bundles and replicas that have none. Room once found is kept while its instance launches."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from msgspec.structs import replace

from setpoint.core.pools.packing.bin_packing import ShapeCounts
from setpoint.core.pools.packing.resources import ResourceShape
from setpoint.core.pools.scheduling.clearance import advance_clearance
from setpoint.core.pools.scheduling.faulty import give_up_empty_suspects
from setpoint.core.pools.scheduling.free_capacity import FreeCapacity
from setpoint.core.pools.scheduling.provisioner import Provisioner, ProvisioningPlan
from setpoint.core.pools.scheduling.reservations import repack_reservations
from setpoint.core.pools.scheduling.shortages import explain_shortages
from setpoint.core.pools.state.lifecycle import STAYING
from setpoint.core.pools.state.placements import GroupShape, members
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import Instance

Queue = dict[GroupShape, list[str]]  # The keys of the replicas that have no instance, oldest first.


class Scheduler:
    """One scheduling pass over a pool."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now, self.provisioner = pool, now, Provisioner(pool, now)
        self.catalogue = self.provisioner.catalogue
        self._avoided: tuple[str, ...] = ()  # The cloud ids of the instances that are passed over for the moment.

    def schedule(self, place_replicas: bool) -> None:
        pool = self.pool
        self._drop_lost_room()
        pool.placements.follow_instances(pool.instances, self.now)
        advance_clearance(pool, self.now)
        bundles = pool.demands.release_surplus(pool.instances, self.now)
        self._move_to_readier_instances()
        if pool.demands.decreased:
            pool.demands.decreased = False
            repack_reservations(pool, self.catalogue, self.now)
        self._cancel_unused()
        self._keep_minimums()
        waiting = list(pool.placements.waiting) if place_replicas else []
        self._place_away_from_suspects(waiting)
        queue = self._queue_of(waiting)
        if bundles or queue:
            idle = [instance for instance in pool.instances if instance.in_service and instance.empty]
            self._place_by_priority(bundles, queue)
            self._place_uncovered(queue)
            if any(instance.bundles for instance in idle):
                repack_reservations(pool, self.catalogue, self.now)
        pool.placements.grant(pool.instances)
        explain_shortages(self.provisioner, bundles, queue)

    def _queue_of(self, keys: list[str]) -> Queue:
        placements, queue = self.pool.placements, Queue()
        for key in keys:
            if not placements.by_key[key].instance_ids:
                queue.setdefault(placements.group_of(key), []).append(key)
        return queue

    def _place_away_from_suspects(self, keys: list[str]) -> None:
        """Places the replicas that avoid some instances. Those that find no other room are placed with the rest."""
        avoided_by = self.pool.placements.avoided_by
        for avoided in dict.fromkeys(filter(None, map(avoided_by, keys))):
            self._avoided = avoided
            self._place({}, queue := self._queue_of([key for key in keys if avoided_by(key) == avoided]))
            if any(queue.values()):
                give_up_empty_suspects(self.pool, avoided, self.now)
        self._avoided = ()

    def _drop_lost_room(self) -> None:
        pool = self.pool
        for instance in pool.instances:
            if instance.state == "queued" and pool.backoff.in_backoff(instance.node_type, self.now):
                pool.instances.move(instance, "unwanted", "backoff", self.now)
            elif instance.used and self.catalogue.fullness(instance) > 1:
                pool.demands.release_all(instance, self.now)
                for key in filter(pool.placements.waiting.__contains__, list(instance.replicas)):
                    pool.placements.unassign(key, pool.instances, self.now)

    def _move_to_readier_instances(self) -> None:
        """Moves waiting work onto instances that are nearer to running, and bundles onto busy instances."""
        by_rank: dict[int, list[Instance]] = {}
        for instance in self.pool.instances:
            if instance.offers_room:
                rank = -1 if instance.busy and instance.state == "running" else STAYING[instance.state]
                by_rank.setdefault(rank, []).append(instance)
        better: list[Instance] = []
        for rank in sorted(by_rank):
            if better and (holders := [it for it in by_rank[rank] if it.bundles or (rank and it.replicas)]):
                free = FreeCapacity(self.pool, self.catalogue, self.catalogue.best_first(better))
                for instance in holders:
                    self._move_off(instance, free)
            better += by_rank[rank]

    def _move_off(self, instance: Instance, free: FreeCapacity) -> None:
        demands, placements = self.pool.demands, self.pool.placements
        for key in filter(placements.waiting.__contains__, list(instance.replicas)):
            if placements.avoided_by(key):
                continue
            assignments = []
            for shape, instance_id in zip(
                members(placements.group_of(key)), placements.by_key[key].instance_ids, strict=True
            ):
                found = free.allocate(shape, 1) if instance_id == instance.id else []
                assignments.append(found[0][0] if found else self.pool.instances.live[instance_id])
            placements.reassign(
                key, _with_colocated(placements.group_of(key), assignments), self.pool.instances, self.now
            )
        for key, count in list(instance.bundles.items()):
            for other, moved in free.allocate(shape := demands.shapes[key], count):
                demands.reserve(instance, shape, -moved, self.now)
                demands.reserve(other, shape, moved, self.now)

    def _cancel_unused(self) -> None:
        pool, staying = self.pool, self.pool.instances.staying_by_type()
        for instance in reversed(pool.instances.queued()):
            unused = instance.empty and not pool.awaits_replicas(instance)
            if unused and staying[instance.node_type] > pool.minimum(instance.node_type):
                staying[instance.node_type] -= 1
                pool.instances.move(instance, "unwanted", "unneeded", self.now)

    def _keep_minimums(self) -> None:
        staying = self.pool.instances.staying_by_type()
        for offer in self.provisioner.offers():
            if (short := self.pool.minimum(offer.node_type) - staying[offer.node_type]) > 0:
                for _ in range(min(short, self.provisioner.quota().most(offer))):
                    self.provisioner.queue(offer, "minimum")

    def _place_by_priority(self, bundles: ShapeCounts, queue: Queue) -> None:
        """Places the highest priority first. Bundles of one shape count as the highest that asks for that shape."""
        pool, priority_of = self.pool, self.pool.shares.priority_of
        if not pool.shares.have_priorities:
            self._place(bundles, queue)
            return
        of_shape = {
            pool.demands.shapes[key]: priority_of(name)
            for name in sorted(pool.demands.requests, key=priority_of)
            for key in pool.demands.requests[name].counts
        }
        of_key = {key: pool.priority_of(key) for keys in queue.values() for key in keys}
        for priority in sorted({*map(of_shape.__getitem__, bundles), *of_key.values()}, reverse=True):
            some_bundles = {shape: count for shape, count in bundles.items() if of_shape[shape] == priority}
            some = {group: [key for key in keys if of_key[key] == priority] for group, keys in queue.items()}
            self._place(some_bundles, {group: keys for group, keys in some.items() if keys})
            bundles.update(some_bundles)
        for keys in queue.values():
            keys[:] = [key for key in keys if not pool.placements.by_key[key].instance_ids]

    def _place(self, bundles: ShapeCounts, queue: Queue) -> None:
        """Places bundles and replicas, and leaves in `bundles` and `queue` those that found no room."""
        feasible = {
            group: keys for group, keys in queue.items() if all(self.catalogue.node_types_for(s) for s, _ in group)
        }
        groups = [group for group in feasible if sum(count for _, count in group) > 1]
        provisioning = self._simulate(bundles, feasible)
        if any(shape in provisioning.unmet for group in groups for shape, _ in group):
            for group in groups:
                self._place_whole_groups(group, feasible.pop(group))
            provisioning = self._simulate(bundles, feasible)
        self._commit(provisioning, bundles, feasible)

    def _place_uncovered(self, queue: Queue) -> None:
        """Places spot replicas whose on-demand cover found no room, even on a type that was just reclaimed."""
        if exposed := {group: keys for group, keys in queue.items() if keys and queue.get(_cover_of(group))}:
            self.provisioner.uncovered.update(shape for group in exposed for shape, _ in group)
            self._place({}, exposed)

    def _place_whole_groups(self, group: GroupShape, keys: list[str]) -> None:
        """Places as many whole groups as there is room for. Nothing is bought for a part of a group."""
        counts = range(1, len(keys) + 1)
        most = bisect_left(counts, True, key=lambda count: bool(self._simulate({}, {group: keys[:count]}).unmet))
        admitted = {group: keys[:most]}
        self._commit(self._simulate({}, admitted), {}, admitted)
        del keys[:most]

    def _simulate(self, bundles: ShapeCounts, queue: Queue) -> ProvisioningPlan:
        wanted = Counter[ResourceShape]()
        for group, keys in queue.items():
            for shape, count in group:
                wanted[shape] += count * len(keys)
        instances = (instance for instance in self.pool.instances if instance.cloud_id not in self._avoided)
        return self.provisioner.simulate({**wanted, **bundles}, self.catalogue.best_first(instances))

    def _commit(self, provisioning: ProvisioningPlan, bundles: ShapeCounts, queue: Queue) -> None:
        self.provisioner.commit(provisioning, "demand")
        for shape in bundles:
            for instance, count in provisioning.assignments[shape]:
                self.pool.demands.reserve(instance, shape, count, self.now)
                bundles[shape] -= count
        slots: dict[ResourceShape, Iterator[Instance]] = {
            shape: chain.from_iterable(repeat(instance, count) for instance, count in assignments)
            for shape, assignments in provisioning.assignments.items()
        }
        for group, keys in queue.items():
            for key in keys:
                found = [next(slots[shape], None) if shape.needs else None for shape in members(group)]
                if any(found):
                    self.pool.placements.assign(key, _with_colocated(group, found), self.now)
            keys[:] = [key for key in keys if not self.pool.placements.by_key[key].instance_ids]


def _cover_of(group: GroupShape) -> GroupShape:
    return tuple((replace(shape, market="on_demand", covered=False), n) for shape, n in group if shape.covered)


def _with_colocated(group: GroupShape, assignments: Sequence[Instance | None]) -> list[Instance | None]:
    """Assigns each member that needs nothing, such as a router, beside the first member that needs something."""
    pairs = list(zip(members(group), assignments, strict=True))
    host = next((instance for shape, instance in pairs if shape.needs), None)
    return [instance if shape.needs else host for shape, instance in pairs]
