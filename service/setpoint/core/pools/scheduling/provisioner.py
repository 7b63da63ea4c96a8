"""Decides where shapes go: into free capacity first, then onto the cheapest new instances that the limits allow."""

from collections import Counter
from collections.abc import Collection
from math import inf

from msgspec import Struct

from setpoint.core.pools.packing.bin_packing import EPSILON, Offer, Purchase, Quota, ShapeCounts, cheapest_mix, packed
from setpoint.core.pools.packing.resources import Amounts, ResourceShape
from setpoint.core.pools.scheduling.catalogue import Catalogue
from setpoint.core.pools.scheduling.free_capacity import Assignments, FreeCapacity
from setpoint.core.pools.state.pool_state import PoolState
from setpoint.core.pools.state.registry import MAX_INSTANCES, Instance


class ProvisioningPlan(Struct, frozen=True):
    """Where some shapes would go: on existing instances, on new ones, or nowhere."""

    assignments: dict[ResourceShape, Assignments]
    purchases: list[Purchase]
    unmet: ShapeCounts


class Provisioner:
    """Chooses and queues new instances for a pool."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now, self.catalogue = pool, now, Catalogue(pool.spec)
        self.uncovered = set[ResourceShape]()  # Shapes whose on-demand cover has itself found no room.

    def can_wait(self, shape: ResourceShape) -> bool:
        return shape.covered and shape not in self.uncovered

    def quota(self) -> Quota:
        """What may still be bought. An instance counts against the limits from when it is queued until it is gone."""
        spec, instances = self.pool.spec, self.pool.instances
        budget = inf if spec.max_hourly_cost is None else spec.max_hourly_cost - instances.hourly_cost
        slots = min(spec.max_instances, MAX_INSTANCES) - len(instances.live)
        return Quota(slots, budget, dict(Counter(instance.node_type for instance in instances)))

    def offers(self, shapes: Collection[ResourceShape] = ()) -> list[Offer]:
        """An offer for each node type that is not in backoff."""
        return [
            offer for offer in self._all_offers(shapes) if not self.pool.backoff.in_backoff(offer.node_type, self.now)
        ]

    def within_limits(self) -> set[str]:
        """The node types of which the limits allow one more, be they in backoff or not."""
        quota = self.quota()
        return {offer.node_type for offer in self._all_offers(()) if quota.most(offer) > 0}

    def _all_offers(self, shapes: Collection[ResourceShape]) -> list[Offer]:
        return [
            Offer(
                name,
                node_type.price,
                self.catalogue.capacity[name],
                MAX_INSTANCES if node_type.max is None else node_type.max,
                self.catalogue.shapes_on(name, shapes),
            )
            for name, node_type in self.pool.spec.node_types.items()
        ]

    def simulate(self, wanted: ShapeCounts, instances: list[Instance], urgent: bool = True) -> ProvisioningPlan:
        """Works out where `wanted` would go, without changing the pool.

        A type that was just reclaimed is bought only for shapes that are `urgent` and have no cover.
        """
        assignments, unmet = FreeCapacity(self.pool, self.catalogue, instances).allocate_all(wanted)
        if not unmet:
            return ProvisioningPlan(assignments, [], {})
        offers, quota = self.offers(unmet), self.quota()
        trusted = [offer for offer in offers if not self.pool.backoff.recently_reclaimed(offer.node_type, self.now)]
        purchases = self._spread(cheapest_mix(unmet, trusted, quota), trusted, instances)
        if urgent and len(trusted) < len(offers):
            exposed = {shape: count for shape, count in (unmet - packed(purchases)).items() if not self.can_wait(shape)}
            purchases += cheapest_mix(exposed, offers, quota.after(purchases))
        return ProvisioningPlan(assignments, purchases, unmet - packed(purchases))

    def commit(self, provisioning: ProvisioningPlan, reason: str) -> list[Instance]:
        """Queues the purchases, adds their room to the assignments, and returns the new instances."""
        bought = []
        for purchase in provisioning.purchases:
            for _ in range(purchase.count):
                bought.append(self.queue(purchase.offer, reason))
                for shape, count in purchase.contents.items():
                    provisioning.assignments[shape].append((bought[-1], count))
        return bought

    def queue(self, offer: Offer, reason: str) -> Instance:
        return self.pool.instances.queue(offer.node_type, offer.price, reason, self.now)

    def _spread(self, mix: list[Purchase], offers: list[Offer], instances: list[Instance]) -> list[Purchase]:
        """Swaps each spot instance for the least used type that would do, so that one reclaim ends fewer."""
        spec = self.pool.spec
        spot = {offer.node_type: offer for offer in offers if spec.node_types[offer.node_type].market == "spot"}
        left, in_use, spread = self.quota().after(mix), Counter(it.node_type for it in instances), []
        for purchase in mix:
            highest_price = purchase.offer.price * (1 + spec.spot_spread) + EPSILON
            alike = [
                offer for offer in spot.values() if offer.price <= highest_price and _holds(offer, purchase.contents)
            ]
            if purchase.offer.node_type not in spot or len(alike) < 2:
                spread.append(purchase)
                in_use[purchase.offer.node_type] += purchase.count
                continue
            counts = Counter[str]()
            for _ in range(purchase.count):
                left.spend(purchase.offer, -1)
                open_to = [offer for offer in alike if left.most(offer)] or [purchase.offer]
                choice = min(open_to, key=lambda it: (in_use[it.node_type] + counts[it.node_type], it.price))
                left.spend(choice, 1)
                counts[choice.node_type] += 1
            in_use.update(counts)
            spread += [Purchase(spot[name], count, purchase.contents) for name, count in counts.items()]
        return spread


def _holds(offer: Offer, contents: ShapeCounts) -> bool:
    total = Amounts()
    for shape, count in contents.items():
        shape.add_to(total, count)
    return contents.keys() <= offer.shapes and all(amount <= offer.capacity[name] for name, amount in total.items())
