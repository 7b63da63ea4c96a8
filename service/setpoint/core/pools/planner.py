"""Finds room for all that has none. Room once found is kept, so that a plan does not change under a launch."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from msgspec.structs import replace

from setpoint.core.pools.buyer import Buyer, Proposal
from setpoint.core.pools.instances import Instance
from setpoint.core.pools.lifecycle import STAYING
from setpoint.core.pools.mix import Load
from setpoint.core.pools.room import Room
from setpoint.core.pools.shapes import Shape
from setpoint.core.pools.shortages import explain_shortages
from setpoint.core.pools.state import PoolState
from setpoint.core.pools.tenants import Kind, members
from setpoint.core.pools.thinning import thin_out

Queue = dict[Kind, list[str]]  # Replicas with no seats, oldest first.


class Planner:
    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now, self.buyer = pool, now, Buyer(pool, now)
        self.catalogue = self.buyer.catalogue

    def plan(self, seat_replicas: bool) -> None:
        pool = self.pool
        self._drop_lost_room()
        pool.tenants.settle(pool.instances, self.now)
        bundles = pool.demands.settle(pool.instances, self.now)
        self._hasten()
        if pool.demands.fell:
            pool.demands.fell = False
            thin_out(pool, self.catalogue, self.now)
        self._cancel_unused()
        self._keep_minimums()
        queue = Queue()
        for key in pool.tenants.waiting if seat_replicas else ():
            if not pool.tenants.all[key].seats:
                queue.setdefault(pool.tenants.kind(key), []).append(key)
        if bundles or queue:
            idle = [instance for instance in pool.instances if instance.in_service and instance.empty]
            self._place(bundles, queue)
            self._place_uncovered(queue)
            if any(instance.bundles for instance in idle):
                thin_out(pool, self.catalogue, self.now)
        pool.tenants.grant(pool.instances)
        explain_shortages(self.buyer, bundles, queue)

    def _drop_lost_room(self) -> None:
        pool = self.pool
        for instance in pool.instances:
            if instance.state == "queued" and pool.failures.resting(instance.node_type, self.now):
                pool.instances.move(instance, "unwanted", "backoff", self.now)
            elif instance.used and self.catalogue.fullness(instance) > 1:
                pool.demands.vacate(instance, self.now)
                for key in filter(pool.tenants.waiting.__contains__, list(instance.tenants)):
                    pool.tenants.unseat(key, pool.instances, self.now)

    def _hasten(self) -> None:
        """Move what waits for an instance onto one that is further along, and bundles to where the work is."""
        by_rank: dict[int, list[Instance]] = {}
        for instance in self.pool.instances:
            if instance.offers_room:
                rank = -1 if instance.busy and instance.state == "running" else STAYING[instance.state]
                by_rank.setdefault(rank, []).append(instance)
        better: list[Instance] = []
        for rank in sorted(by_rank):
            if better and (holders := [it for it in by_rank[rank] if it.bundles or (rank and it.tenants)]):
                room = Room(self.pool, self.catalogue, self.catalogue.best_first(better))
                for instance in holders:
                    self._move_off(instance, room)
            better += by_rank[rank]

    def _move_off(self, instance: Instance, room: Room) -> None:
        demands, tenants = self.pool.demands, self.pool.tenants
        for key in filter(tenants.waiting.__contains__, list(instance.tenants)):
            seats = []
            for shape, seat in zip(members(tenants.kind(key)), tenants.all[key].seats, strict=True):
                found = room.take(shape, 1) if seat == instance.id else []
                seats.append(found[0][0] if found else self.pool.instances.live[seat])
            tenants.reseat(key, _with_riders(tenants.kind(key), seats), self.pool.instances, self.now)
        for key, count in list(instance.bundles.items()):
            for other, moved in room.take(shape := demands.shapes[key], count):
                demands.hold(instance, shape, -moved, self.now)
                demands.hold(other, shape, moved, self.now)

    def _cancel_unused(self) -> None:
        pool, staying = self.pool, self.pool.instances.staying_by_type()
        for instance in reversed(pool.instances.queued()):
            unused = instance.empty and not pool.awaits_replicas(instance)
            if unused and staying[instance.node_type] > pool.minimum(instance.node_type):
                staying[instance.node_type] -= 1
                pool.instances.move(instance, "unwanted", "unneeded", self.now)

    def _keep_minimums(self) -> None:
        staying = self.pool.instances.staying_by_type()
        for offer in self.buyer.offers():
            if (short := self.pool.minimum(offer.node_type) - staying[offer.node_type]) > 0:
                for _ in range(min(short, self.buyer.allowance().most(offer))):
                    self.buyer.queue(offer, "minimum")

    def _place(self, bundles: Load, queue: Queue) -> None:
        """Leaves in `bundles` and `queue` what found no room."""
        feasible = {kind: keys for kind, keys in queue.items() if all(self.catalogue.hosts(s) for s, _ in kind)}
        groups = [kind for kind in feasible if sum(count for _, count in kind) > 1]
        proposal = self._propose(bundles, feasible)
        if any(shape in proposal.unmet for kind in groups for shape, _ in kind):
            for kind in groups:
                self._place_whole_groups(kind, feasible.pop(kind))
            proposal = self._propose(bundles, feasible)
        self._accept(proposal, bundles, feasible)

    def _place_uncovered(self, queue: Queue) -> None:
        """Spot replicas whose cover found no room are better off on a type that was just reclaimed than on none."""
        if exposed := {kind: keys for kind, keys in queue.items() if keys and queue.get(_cover_of(kind))}:
            self.buyer.uncovered.update(shape for kind in exposed for shape, _ in kind)
            self._place({}, exposed)

    def _place_whole_groups(self, kind: Kind, keys: list[str]) -> None:
        """As many as there is room for. Nothing is bought for a part of one."""
        counts = range(1, len(keys) + 1)
        most = bisect_left(counts, True, key=lambda count: bool(self._propose({}, {kind: keys[:count]}).unmet))
        admitted = {kind: keys[:most]}
        self._accept(self._propose({}, admitted), {}, admitted)
        del keys[:most]

    def _propose(self, bundles: Load, queue: Queue) -> Proposal:
        wanted = Counter[Shape]()
        for kind, keys in queue.items():
            for shape, count in kind:
                wanted[shape] += count * len(keys)
        return self.buyer.propose({**wanted, **bundles}, self.catalogue.best_first(self.pool.instances))

    def _accept(self, proposal: Proposal, bundles: Load, queue: Queue) -> None:
        self.buyer.accept(proposal, "demand")
        for shape in bundles:
            for instance, count in proposal.seats[shape]:
                self.pool.demands.hold(instance, shape, count, self.now)
                bundles[shape] -= count
        slots: dict[Shape, Iterator[Instance]] = {
            shape: chain.from_iterable(repeat(instance, count) for instance, count in seats)
            for shape, seats in proposal.seats.items()
        }
        for kind, keys in queue.items():
            for key in keys:
                found = [next(slots[shape], None) if shape.needs else None for shape in members(kind)]
                if any(found):
                    self.pool.tenants.seat(key, _with_riders(kind, found), self.now)
            keys[:] = [key for key in keys if not self.pool.tenants.all[key].seats]


def _cover_of(kind: Kind) -> Kind:
    return tuple((replace(shape, market="on_demand", covered=False), n) for shape, n in kind if shape.covered)


def _with_riders(kind: Kind, seats: Sequence[Instance | None]) -> list[Instance | None]:
    """A member that needs nothing, such as a router, goes where the first that needs something does."""
    pairs = list(zip(members(kind), seats, strict=True))
    host = next((seat for shape, seat in pairs if shape.needs), None)
    return [seat if shape.needs else host for shape, seat in pairs]
