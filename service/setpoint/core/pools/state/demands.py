"""Demands for bundles. The requester places the work itself, so the pool only reserves enough room."""

from collections import Counter

import msgspec
from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.pools.packing.resources import ResourceShape
from setpoint.core.pools.state.expiry import may_forget, withdraw_abandoned
from setpoint.core.pools.state.lifecycle import STAYING
from setpoint.core.pools.state.registry import Instance, InstanceRegistry
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Demand

MAX_REQUESTERS = 10_000
MAX_SHAPES = 500


def key_of(shape: ResourceShape) -> str:
    return msgspec.json.encode(shape).decode()


class _Requested(Struct, array_like=True, rename=stored_names.REQUESTED):
    seq: int
    received_at: float
    counts: dict[str, int]


class Demands(Struct, rename=stored_names.DEMANDS):
    """Each requester's latest demand, and the total of each shape."""

    requests: dict[str, _Requested] = {}
    shapes: dict[str, ResourceShape] = {}
    totals: dict[str, int] = {}
    decreased: bool = False  # Some total has fallen since the last scheduling pass.

    def check(self, demand: Demand) -> None:
        if demand.requester not in self.requests and len(self.requests) >= MAX_REQUESTERS:
            raise Refused(f"requester: a pool takes demand from at most {MAX_REQUESTERS:,} requesters")
        own = self.requests[demand.requester].counts if demand.requester in self.requests else {}
        others = {key for key, total in self.totals.items() if total > own.get(key, 0)}
        if len(others | set(map(key_of, _wanted(demand)))) > MAX_SHAPES:
            raise Refused(f"bundles: a pool takes at most {MAX_SHAPES} different bundles; round their sizes up")

    def record(self, demand: Demand, now: float) -> bool:
        """Replaces a requester's demand, and returns whether its counts changed."""
        before = self.requests.get(demand.requester, _Requested(-1, now, {}))
        if demand.seq is not None and demand.seq <= before.seq:
            return False
        counts = {}
        for shape, count in _wanted(demand).items():
            self.shapes[key := key_of(shape)], counts[key] = shape, count
        self.requests[demand.requester] = _Requested(before.seq if demand.seq is None else demand.seq, now, counts)
        self._recount(before.counts, counts)
        if self.requests[demand.requester].seq < 0 and not counts:
            del self.requests[demand.requester]
        return counts != before.counts

    def expire(self, gap_at: float, now: float) -> float:
        """Withdraws deployments' abandoned demands, and returns when to look again. Other requesters' stand."""

        def withdraw(request: _Requested) -> None:
            self._recount(request.counts, {})
            request.counts = {}

        repeated = (request for request in self.requests.values() if request.counts and request.seq >= 0)
        return withdraw_abandoned(repeated, withdraw, gap_at, now)

    def release_surplus(self, instances: InstanceRegistry, now: float) -> dict[ResourceShape, int]:
        """Releases the reservations that are no longer asked for or usable, and returns the bundles with none."""
        holders = [instance for instance in instances if instance.bundles]
        holders.sort(key=lambda it: (STAYING.get(it.state, 0), not it.busy, -sum(it.bundles.values())))
        left = dict(self.totals)
        for instance in holders:
            # A queued instance gives up all of its bundles or none, since the rest may fit on a cheaper type.
            oversized = instance.state == "queued" and any(n > left[key] for key, n in instance.bundles.items())
            for key, count in list(instance.bundles.items()):
                kept = min(count, left[key]) if instance.offers_room and not oversized else 0
                left[key] -= kept
                if kept < count:
                    self.reserve(instance, self.shapes[key], kept - count, now)
        self.totals = {key: total for key, total in self.totals.items() if total}
        self.shapes = {key: self.shapes[key] for key in self.totals}
        self.requests = {name: it for name, it in self.requests.items() if it.counts or not may_forget(it, now)}
        return {self.shapes[key]: count for key, count in left.items() if count}

    def reserve(self, instance: Instance, shape: ResourceShape, count: int, now: float) -> None:
        instance.reserve(instance.bundles, key_of(shape), shape, count, now)

    def release_all(self, instance: Instance, now: float) -> None:
        for key, count in list(instance.bundles.items()):
            self.reserve(instance, self.shapes[key], -count, now)

    def _recount(self, before: dict[str, int], after: dict[str, int]) -> None:
        for key in before | after:
            change = after.get(key, 0) - before.get(key, 0)
            self.totals[key] = self.totals.get(key, 0) + change
            self.decreased |= change < 0


def _wanted(demand: Demand) -> Counter[ResourceShape]:
    wanted = Counter[ResourceShape]()
    for bundle in demand.bundles:
        if bundle.count and (shape := ResourceShape.of(bundle.resources, bundle.market)).needs:
            wanted[shape] += bundle.count
    return wanted
